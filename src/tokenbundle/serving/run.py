"""`chat`: messages to a bundle's model, and its replies."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..errors import BundleError
from ..hub.fetching import Place
from .conversation import Conversation, Reply
from .loading import loaded
from .replies import Message


@dataclass(frozen=True)
class ChatReport:
    target: str
    ok: bool  # No message was refused.
    messages: tuple[Message, ...]  # as `apply_chat_template` takes them
    replies: tuple[Reply, ...]


def _check_text(name: str, text: object) -> None:
    if not isinstance(text, str):
        raise BundleError(f"{name} is of type {type(text).__name__}", "give a str.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BundleError(f"{name} is not valid text at character {error.start}", "check its encoding.") from None


def _check_numbers(max_new_tokens: int, temperature: float | None, seed: int | None) -> None:
    if max_new_tokens < 1:
        raise BundleError(f"--max-new-tokens is {max_new_tokens}", "give 1 or more.")
    if temperature is not None and not 0 <= temperature < math.inf:
        raise BundleError(f"--temperature is {temperature}", "give 0 for the likeliest tokens, or a number above it.")
    if seed is not None and not 0 <= seed < 2**64:
        raise BundleError(f"--seed is {seed}", "give a number from 0 to 2**64 - 1.")


def chat(
    target: Place,
    prompt: str | Iterable[str],
    *,
    system: str | None = None,
    max_new_tokens: int = 512,
    temperature: float | None = None,
    seed: int | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    token: str | None = None,
    on_text: Callable[[str], object] = lambda text: None,
    on_reply: Callable[[Reply], object] = lambda reply: None,
) -> ChatReport:
    """Gives a folder's or a repo's model one message, or several as the turns of one chat.

    Several are read one at a time, each after the reply to the last. Ctrl-C or a message that fails then ends only
    its own reply. `on_text` gets each piece of a reply as it is generated, and `on_reply` the whole.
    """
    _check_numbers(max_new_tokens, temperature, seed)
    _check_text("--system", system or "")
    if is_single := isinstance(prompt, str):
        _check_text("--prompt", prompt)
    with loaded(target, revision, trust_remote_code, token) as found:
        conversation = Conversation(found, system, max_new_tokens, None if temperature is None else float(temperature))
        if seed is not None:
            import torch

            torch.manual_seed(seed)
        replies = []
        for text in [prompt] if isinstance(prompt, str) else prompt:
            try:
                _check_text("the message", text)
                reply = conversation.reply(text, on_text)
            except BundleError as error:
                if is_single:
                    raise
                reply = Reply("", (), "refused", (f"No reply: {error}",))
            replies.append(reply)
            on_reply(reply)
            if is_single and reply.stop == "interrupted":
                raise KeyboardInterrupt
    ok = all(reply.stop != "refused" for reply in replies)
    return ChatReport(found.label, ok, tuple(conversation.messages), tuple(replies))
