"""Chats to try templates on, and the templates that TRL ships."""

import importlib.util
import re
from pathlib import Path

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TAGGED_CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' }}"
    "{% if message['role'] == 'assistant' %}{% generation %}{{ message['content'] + '<|im_end|>\\n' }}"
    "{% endgeneration %}{% else %}{{ message['content'] + '<|im_end|>\\n' }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
MARKERS = ["<|im_start|>", "<|im_end|>"]
MASKS = {"return_dict": True, "return_assistant_tokens_mask": True}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def in_parts(chat):
    return [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in chat]


def tool_chat(say=str):
    """Messages and tools. `say` is given each text that a caller controls."""
    arguments = {"a": 1, say("b"): say("it's <two>"), "c": [say("x"), {say("k"): say("v")}]}
    call = {"id": "abcdefghi", "type": "function", "function": {"name": say("add"), "arguments": arguments}}
    result = {"role": "tool", "name": say("add"), "tool_call_id": "abcdefghi", "content": say("three")}
    fields = {say("b"): {"type": "string", "description": say("B & b"), say("note"): say("n")}}
    schema = {"name": say("add"), "description": say("Adds"), "parameters": {"type": "object", "properties": fields}}
    messages = [user(say("Sum?")), assistant("", tool_calls=[call]), result, assistant(say("It is 3"))]
    return [*messages, user(say("Again")), assistant(say("No"))], [{"type": "function", "function": schema}]


PLAIN = [user("Hi there"), assistant("Hello!"), user("And you?"), assistant("Fine.")]


def trl_templates():
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    return {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.jinja"))}


def markers_of(templates):
    """The control tokens of these templates, and the tags that vocabularies have as plain added tokens."""
    text = "\n".join(templates)
    found = re.findall(r"<[|｜][^<>\s'{]+>|<[\w\"]+\|>|</?s>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]", text)
    return sorted({*found, "<|user|>", "<|assistant|>", "<|system|>"}), ["<think>", "</think>", "<tool_call>"]
