"""Chats as ids. vLLM's own way is to render a chat as text and encode that, which makes a typed marker a real one."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vllm.renderers.hf import HfRenderer, resolve_chat_template, safe_apply_chat_template
from vllm.renderers.params import ChatParams
from vllm.utils.async_utils import make_async

Message = Mapping[str, Any]
Rendered = tuple[list[Message], dict[str, Any]]  # the conversation as it was rendered, and the prompt


def _for_ids(params: ChatParams) -> ChatParams:
    return dataclasses.replace(params, chat_template_kwargs={**params.chat_template_kwargs, "tokenize": True})


def _with_listed_parts(message: Message) -> Message:
    """A request's parts may be an iterator, and a part may be a bare string."""
    content = message.get("content")
    if isinstance(content, str | Mapping) or not isinstance(content, Iterable):
        return message
    return {**message, "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in content]}


class BundleRenderer(HfRenderer):
    def render_messages(self, messages: Sequence[Message], params: ChatParams) -> Rendered:
        if self._has_typed_parts(params):
            return self._render_parts(messages, _for_ids(params))
        return super().render_messages(messages, _for_ids(params))

    async def render_messages_async(self, messages: Sequence[Message], params: ChatParams) -> Rendered:
        if self._has_typed_parts(params):
            render = make_async(self._render_parts, executor=self._executor)
            return await self._render_with_timeout(render(messages, _for_ids(params)))
        return await super().render_messages_async(messages, _for_ids(params))

    def _has_typed_parts(self, params: ChatParams) -> bool:
        """Whether the template takes nanochat's parts. vLLM's parser knows only text, and joins it by newlines."""
        tools = params.chat_template_kwargs.get("tools")
        template = resolve_chat_template(self.tokenizer, params.chat_template, tools, model_config=self.model_config)
        return "python_output" in (template or "")

    def _render_parts(self, messages: Sequence[Message], params: ChatParams) -> Rendered:
        conversation, options = list(map(_with_listed_parts, messages)), params.get_apply_chat_template_kwargs()
        ids = safe_apply_chat_template(self.model_config, self.tokenizer, conversation, **options)
        return conversation, {"prompt_token_ids": ids}
