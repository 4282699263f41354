"""The example in a model's card. It uses a variable `repo`, which the card sets."""

import json

TEXT = "The capital of France is"
_TEXT_PROMPT = 'inputs = tokenizer({text}, return_tensors="pt")'
_CHAT_PROMPT = """\
messages = [{"role": "user", "content": "Why is the sky blue?"}]
inputs = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)"""
_EXAMPLE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code={trust})
model = AutoModelForCausalLM.from_pretrained(repo, trust_remote_code={trust})
{prompt}
output = model.generate(**inputs, max_new_tokens=16)
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
"""


def card_example(*, chats: bool, stock: bool, text: str = TEXT) -> str:
    prompt = _CHAT_PROMPT if chats else _TEXT_PROMPT.format(text=json.dumps(text, ensure_ascii=False))
    return _EXAMPLE.format(trust=not stock, prompt=prompt)


def card_examples() -> list[str]:
    """Every example that `pack` may have written, so that `verify` knows them from other code."""
    return [card_example(chats=chats, stock=stock) for chats in (False, True) for stock in (False, True)]
