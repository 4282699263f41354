"""Holds a chat template to a vocabulary: applies `--chat-template`, and says what a template lacks."""

import dataclasses
import itertools
import re
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from ...errors import BundleError, causes
from ...formats.chatml import response_for
from ...remote.bundle_tracing import OWN, Run, TemplateTimeout, compiled_template, traced_data
from ..family import Source
from ..options import Options

STOCK_CHATS = (
    "The tokenizer has no remote code, so chats get safe content, and masks without tags, only through "
    "`tokenbundle.load`, `tokenbundle encode` and `tokenbundle show`. To give them to all readers, pass --code."
)
_ANGLED = re.compile(r"<[|｜][^<>\s]+[|｜]>|</?[|｜]?[A-Za-z_][\w|｜▁.-]*>")
# A name that a sentence speaks of, as in `Answer as <file-name>.` or `{"name": <function-name>}`.
_IN_SENTENCE = re.compile(r"""(?<=[\w:,"'`] )["'`(\[{]?<[\w.-]+>|(?<=["'`])<[\w.-]+>(?=["'`])|<[\w.-]+>(?= \w+ \w)""")
_BRACKETED = re.compile(r"\[/?[A-Z_]{3,}\]")
_ROLES = {"bos_token": "--bos", "eos_token": "--eos"}
_MESSAGE = "\1"  # stands for a message's text
_CHAT = (("user", "Hello"), ("assistant", "Hi"), ("user", "Thanks"))


def _plain_chat(as_parts: bool) -> list[dict[str, Any]]:
    return [{"role": role, "content": [{"type": "text", "text": text}] if as_parts else text} for role, text in _CHAT]


def _rendered(template: str, markers: Mapping[str, object]) -> tuple[list[Run], list[dict[str, Any]]]:
    """A plain chat with the generation prompt, and its messages. Some templates take only lists of parts."""
    errors = []
    for chat in map(_plain_chat, (False, True)):
        messages = [{**message, "content": traced_data(message["content"], i)} for i, message in enumerate(chat)]
        variables = {**markers, "messages": messages, "tools": None, "documents": None, "add_generation_prompt": True}
        try:
            runs = compiled_template(template).runs(variables)
        except Exception as error:  # A template can raise anything.
            errors.append(str(error).rstrip("."))
            if any(isinstance(cause, TemplateTimeout) for cause in causes(error)):
                break
            continue
        if {1, 2} <= {origin for _, origin, _ in runs} or any(_CHAT[1][1] in text for text, _, _ in runs):
            return runs, chat
    raise ValueError(errors[0] if errors else "the chat template does not write the messages' content")


def _own_text(runs: list[Run]) -> str:
    return "".join(text if origin == OWN else _MESSAGE for text, origin, _ in runs)


def _touches_message(found: re.Match[str]) -> bool:
    return found.string[found.end() :].lstrip(" ").startswith(_MESSAGE)


def _without_instructions(text: str) -> str:
    """Drops names that stand on their own in the lines of text before the first message. They may be placeholders."""
    head, message, rest = text.partition(_MESSAGE)
    return re.sub(r"(?<=\s)<[\w.-]+>(?=\W*\s\W*[\w<]|\W*<)", " ", head) + message + rest


def _markers_in(text: str, template: str, tokens: Collection[str]) -> list[str]:
    """What looks like a marker and is no token. Pairs such as `<think>` and `</think>` are text to many models."""
    for token in sorted((token for token in tokens if token.strip() and token in text), key=len, reverse=True):
        text = text.replace(token, "\0")
    text = _IN_SENTENCE.sub(lambda found: found[0] if _touches_message(found) else " ", text)

    def is_xml(name: str) -> bool:
        word = name.strip("</>")
        return word != "s" and (f"</{word}>" in template or word == "think")

    return [name for name in dict.fromkeys(_ANGLED.findall(text)) if not is_xml(name)]


def _options_for(names: Collection[str]) -> str:
    return " ".join(f"--special {shlex.quote(name)}" for name in names)


def check_markers(template: str, tokens: Collection[str], roles: Mapping[str, object], place: object) -> None:
    """Refuses a template that a plain chat shows to need more than these added tokens, and markers in these roles."""
    lacking = {role: f"\0{role}" for role in _ROLES if not roles.get(role)}
    try:
        text = _own_text(_rendered(template, {**roles, **lacking})[0])
    except ValueError as error:
        raise BundleError(
            f"--chat-template fails on a plain chat ({error})", "mend the template.", place=place
        ) from error
    if names := _markers_in(_without_instructions(text), template, tokens):
        listed = ", ".join(names)
        raise BundleError(
            f"the chat template writes {listed}, which it has no token for", f"pass {_options_for(names)}.", place=place
        )
    for role, stand_in in lacking.items():
        if stand_in in text and not re.search(rf"(if|and) {role}|{role} (is|or|if)\b|{role} *\| *default", template):
            raise BundleError(
                f"the chat template writes {role}, and it has none", f"name one with {_ROLES[role]}.", place=place
            )


def with_template(source: Source, options: Options, place: object) -> Source:
    if (template := options.chat_template) is None:
        return source
    tokenizer = source.tokenizer
    check_markers(template, tokenizer.get_added_vocab(), tokenizer.special_tokens_map, place)
    tokenizer.chat_template = template
    settings = getattr(tokenizer, "response_template", None), tokenizer.init_kwargs.get("response_template")
    if (response := response_for(template, tokenizer.eos_token, settings[0] or settings[1])) or any(settings):
        # transformers 5 saves the attribute, and transformers 4 the argument.
        tokenizer.response_template = tokenizer.init_kwargs["response_template"] = response
    try:
        tokenizer.apply_chat_template(_rendered(template, tokenizer.special_tokens_map)[1])
    except ValueError as error:  # The vocabulary may lack a character.
        raise BundleError(f"it cannot encode what the chat template writes: {error}", place=place) from error
    if source.reference.chat and template.strip() != tokenizer.own_template:
        return dataclasses.replace(source, reference=dataclasses.replace(source.reference, chat=None))
    return source


def default_template(tokenizer: Any) -> str | None:
    template = tokenizer.chat_template
    return template.get("default") if isinstance(template, dict) else template


def _reply_ids(tokenizer: Any, chat: list[dict[str, Any]]) -> list[int]:
    found = tokenizer.apply_chat_template(chat[:2], return_dict=True, return_assistant_tokens_mask=True)
    return list(itertools.compress(found["input_ids"], found["assistant_masks"]))


def end_of_reply(tokenizer: Any) -> int | None:
    """The last control token of a plain reply, if the template says."""
    try:
        ids = _reply_ids(tokenizer, _plain_chat(as_parts=False))
    except Exception:  # A template can raise anything.
        return None
    added = tokenizer.added_tokens_decoder
    return next((i for i in reversed(ids) if i in added and added[i].special), None)


@dataclasses.dataclass(frozen=True)
class TemplateFacts:
    """What a plain chat shows of a source's own template."""

    notes: list[str]
    takes_plain_chats: bool = False  # with strings as their content, and with masks


def template_facts(source: Source) -> TemplateFacts:
    tokenizer = source.tokenizer
    if not (template := default_template(tokenizer)) or source.reference.chat:
        return TemplateFacts([], bool(source.reference.chat))
    notes = [] if source.family.auto_name else [STOCK_CHATS]
    try:
        runs, chat = _rendered(template, tokenizer.special_tokens_map)
    except ValueError as error:
        return TemplateFacts([*notes, f"Warning: a plain chat fails ({error})."])
    text, added = _own_text(runs), tokenizer.added_tokens_decoder.values()
    names = [token.content for token in added]
    bracketed = [name for name in dict.fromkeys(_BRACKETED.findall(text)) if name not in names]
    plain = [token.content for token in added if not token.special]
    listed = tokenizer.init_kwargs.get("chat_control_tokens") or ()
    controls = {*names} - {*plain} | {*listed}
    if forgeable := [*_markers_in(text, template, controls), *bracketed]:
        notes.append(
            f"Warning: the chat template writes {', '.join(forgeable)}, which a user can type to the same effect. "
            f"If training had them as tokens, pass {_options_for(forgeable)}."
        )
    try:
        ends = [name for name in tokenizer.convert_ids_to_tokens(_reply_ids(tokenizer, chat)) if name in controls]
    except Exception as error:  # A template can raise anything.
        return TemplateFacts([*notes, f"Warning: chats get no assistant mask: {error}"])
    if ends and tokenizer.eos_token not in ends:
        notes.append(f"A reply ends with {ends[-1]}, which is not EOS; --eos {shlex.quote(ends[-1])} makes it so.")
    return TemplateFacts(notes, isinstance(chat[0]["content"], str))
