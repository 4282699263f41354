"""ChatML chats with assistant masks, beside the stock class with a tagged template.

python benchmarks/chats.py [--source hf://HuggingFaceTB/SmolLM2-135M-Instruct]
"""

import argparse
import statistics
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import corpora
from measuring import print_table, seconds
from transformers import AutoTokenizer

import tokenbundle

TURN = "'<|im_start|>' + message['role'] + '\\n'"
REST = "{{ message['content'] + '<|im_end|>\\n' }}"
LOOP = "{%% for message in messages %%}%s{%% endfor %%}"
LOOP += "{%% if add_generation_prompt %%}<|im_start|>assistant\n{%% endif %%}"
UNTAGGED = LOOP % f"{{{{ {TURN} + message['content'] + '<|im_end|>\\n' }}}}"
TAGGED = LOOP % (
    f"{{{{ {TURN} }}}}{{% if message['role'] == 'assistant' %}}{{% generation %}}{REST}{{% endgeneration %}}"
    f"{{% else %}}{REST}{{% endif %}}"
)
ROUNDS, MESSAGES = 3, 600


def chats_of(text: str, count: int, turns: int, chars: int) -> list[list[dict[str, str]]]:
    starts = cycle(range(0, len(text) - chars, chars))

    def message(role: str) -> dict[str, str]:
        return {"role": role, "content": text[(start := next(starts)) : start + chars]}

    return [[message(("user", "assistant")[turn % 2]) for turn in range(turns)] for _ in range(count)]


def with_masks(tokenizer: Any, template: str | None, chats: object) -> tuple[object, object]:
    options = {"return_dict": True, "return_assistant_tokens_mask": True, "tokenizer_kwargs": {"verbose": False}}
    found = tokenizer.apply_chat_template(chats, chat_template=template, **options)
    return found["input_ids"], found["assistant_masks"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct")
    with tempfile.TemporaryDirectory() as scratch:
        tokenbundle.pack(
            parser.parse_args().source,
            bundle := Path(scratch, "bundle"),
            chat_template="chatml",
            tokenizer_only=True,
            code=True,
        )
        ours, stock = (AutoTokenizer.from_pretrained(bundle, trust_remote_code=trust) for trust in (True, False))
    jobs = [partial(with_masks, *each) for each in ((stock, TAGGED), (ours, UNTAGGED), (ours, TAGGED), (ours, None))]
    text, rows = "\n".join(corpora.mixture(4)[::4]), []
    for turns, chars in ((6, 50), (6, 300), (6, 1500), (20, 300), (200, 300)):
        chats = chats_of(text, MESSAGES // turns, turns, chars)
        expected = jobs[0](chats)
        assert all(job(chats) == expected for job in jobs[1:]), "the ids or the masks differ"
        times = zip(*([seconds(job, chats) for job in jobs] for _ in range(ROUNDS)), strict=True)
        theirs, *own = (statistics.median(each) / MESSAGES * 1e6 for each in times)
        rows.append([turns, chars, theirs, *own])
    print(f"Microseconds for a message, in a batch of {MESSAGES} messages:")
    print_table(
        ["Turns", "Characters", "stock, tags", "ours, no tags", "ours, tags", "ours, `chatml`"],
        rows,
    )


if __name__ == "__main__":
    main()
