"""`apply_chat_template` for chats in which replies have kept their generated ids.

Such a chat is built in the order in which it happened: a prompt, the ids that were sampled, the ids to append, and so
on. So each prompt starts with the one before it, even where the template would rewrite an earlier turn.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..remote.bundle_chat import IDS_KEY
from ..remote.bundle_template import NOT_VARIABLES, apply_guarded_template, weights_of
from ..remote.bundle_tracing import as_data
from .appending import ids_after
from .chat_format import ChatFormat, Message
from .parsing import ids_that_count, without_end

Encoded = tuple[list[int], list[int]]
_ONE_ROW = {"return_dict": True, "padding": False, "truncation": False, "max_length": None, "return_tensors": None}
_ONE_ROW |= {"tokenizer_kwargs": None}
_SWITCHES = ("add_generation_prompt", "continue_final_message")


def _encoded(form: ChatFormat, conversation: Sequence[Message], call: Mapping[str, Any]) -> Encoded:
    """The ids and the mask. Of a generated reply, only what was sampled is trained on."""
    given, with_mask = [as_data(message) for message in conversation], call["return_assistant_tokens_mask"]
    if strangers := [at for at, message in enumerate(given) if not isinstance(message, Mapping)]:
        raise ValueError(f"message {strangers[0]} is not a dict with 'role' and 'content'.")
    messages = [{key: value for key, value in message.items() if key != IDS_KEY} for message in given]
    weights, ids, mask = weights_of(messages), list[int](), list[int]()
    done, sampled = 0, list[int]()

    @functools.cache
    def up_to(end: int, *, add_generation_prompt: bool = True, continue_final_message: object = False) -> Encoded:
        """The messages from the last reply whose ids have been used."""
        if done:
            options = {"with_prompt": add_generation_prompt, "is_unclosed": bool(continue_final_message)}
            return ids_after(form, sampled, messages, range(done, end), with_mask=with_mask, **options)
        is_trained = with_mask and any(weight for index, weight in weights.items() if index < end)
        changes = {"conversation": messages[:end], "return_assistant_tokens_mask": is_trained}
        changes |= {"add_generation_prompt": add_generation_prompt, "continue_final_message": continue_final_message}
        found = apply_guarded_template(form.tokenizer, {**call, **_ONE_ROW, **changes})
        return found["input_ids"], found.get("assistant_masks") or [0] * len(found["input_ids"])

    for index in (index for index in weights if given[index].get(IDS_KEY) is not None):
        if (kept := ids_that_count(given[index], form, lambda end=index: up_to(end)[0])) is not None:  # type: ignore[misc]
            prompt, prompt_mask = up_to(index)
            done, sampled = index + 1, kept
            if call["continue_final_message"] and done == len(messages):
                return [*ids, *prompt, *without_end(kept, form)], []
            ids += prompt + kept
            mask += prompt_mask + [int(weights[index])] * len(kept)
    rest, rest_mask = up_to(len(messages), **{name: call[name] for name in _SWITCHES})
    return ids + rest, mask + rest_mask


def encode_chats(tokenizer: Any, conversations: Sequence[Sequence[Message]], call: Mapping[str, Any]) -> Any:
    """A batch, with lists for its columns. `call` has each argument of `apply_chat_template`, by its name."""
    variables = {name: value for name, value in call.items() if name not in (*NOT_VARIABLES, *_SWITCHES)}
    form = ChatFormat(
        tokenizer, variables, call["chat_template"], guards=call.get("sanitize_control_tokens") is not False
    )
    rows = []
    for number, messages in enumerate(conversations):
        try:
            rows.append(_encoded(form, messages, call))
        except ValueError as error:
            raise ValueError(f"conversation {number}: {error}" if len(conversations) > 1 else str(error)) from error
    options = {key: call[key] for key in ("padding", "truncation", "max_length")} | (call["tokenizer_kwargs"] or {})
    kept = slice(None)
    if options.pop("truncation") not in (False, None, "do_not_truncate"):
        limit = options["max_length"] or tokenizer.model_max_length
        kept = slice(-limit, None) if tokenizer.truncation_side == "left" else slice(limit)
    # `pad` knows no assistant mask, but it fills the special tokens' mask with ones, so that carries its opposite.
    columns = {"input_ids": [ids[kept] for ids, _ in rows]}
    if with_mask := call["return_assistant_tokens_mask"]:
        columns["special_tokens_mask"] = [[1 - flag for flag in mask[kept]] for _, mask in rows]
    result = tokenizer.pad(columns, **options | {"verbose": False})
    if with_mask:
        result["assistant_masks"] = [[1 - flag for flag in row] for row in result.pop("special_tokens_mask")]
    return result
