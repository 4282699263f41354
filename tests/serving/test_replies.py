"""`parse_reply`: generated ids to a message, and that message back to the same ids."""

import json
import random

import pytest
import torch
from transformers import AutoTokenizer
from vocabularies import encoding_of, trained_ranks

BOS, USER, USER_END, ASSISTANT, END, PYTHON, PYTHON_END, OUTPUT, OUTPUT_END = range(900, 909)
QUESTION = {"role": "user", "content": "hi"}


def ids_of(*items):
    """A str is encoded by tiktoken, and bytes give one id each."""
    encode = encoding_of(trained_ranks()).encode_ordinary
    rows = [encode(item) if isinstance(item, str) else item if isinstance(item, bytes) else [item] for item in items]
    return [i for row in rows for i in row]


def parts(*pairs):
    return [{"type": kind, "text": text} for kind, text in pairs]


@pytest.fixture
def tokenizer(bundles, engine):
    return AutoTokenizer.from_pretrained(bundles["nanochat"], trust_remote_code=True)


def next_turn(tokenizer, message):
    chat = [QUESTION, message, QUESTION]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)


def expected_turn(reply):
    return ids_of(BOS, USER, "hi", USER_END, ASSISTANT, *reply, END, USER, "hi", USER_END, ASSISTANT)


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        ((), ""),
        (("the café",), "the café"),
        (("<|python_start|>",), "<|python_start|>"),
        ((PYTHON, PYTHON_END), parts(("python", ""))),
        (
            ("So ", PYTHON, "1+1", PYTHON_END, OUTPUT, "2", OUTPUT_END, " it is."),
            parts(("text", "So "), ("python", "1+1"), ("python_output", "2"), ("text", " it is.")),
        ),
    ],
)
@pytest.mark.parametrize("ending", [(), (END,), (BOS,), (END, BOS, BOS), (END, END)])
def test_a_regular_reply_is_a_plain_message(tokenizer, reply, content, ending):
    message = tokenizer.parse_reply(torch.tensor(ids_of(*reply, *ending), dtype=torch.long))
    assert message == {"role": "assistant", "content": content}
    assert next_turn(tokenizer, message) == expected_turn(reply)


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        ((b"the",), "the"),
        (("a", b"\xe4\xb8"), "a\ufffd"),
        ((PYTHON, b"the", PYTHON_END), parts(("python", "the"))),
        (("a", PYTHON, "1+"), parts(("text", "a"), ("python", "1+"))),
        ((PYTHON, "1", PYTHON, "2", PYTHON_END), parts(("python", "1"), ("python", "2"))),
        (("a", OUTPUT_END, "b"), "ab"),
    ],
)
def test_a_reply_that_its_text_would_not_give_keeps_its_ids(tokenizer, reply, content):
    message = tokenizer.parse_reply(ids_of(*reply, END))
    assert message == {"role": "assistant", "content": content, "generated_ids": ids_of(*reply)}
    assert next_turn(tokenizer, message) == expected_turn(reply)


@pytest.mark.slow
def test_any_reply_goes_back_with_its_own_ids(tokenizer):
    rng = random.Random(0)
    for _ in range(300):
        reply = [rng.randrange(PYTHON, 909) if rng.random() < 0.2 else rng.randrange(900) for _ in range(8)]
        stored = json.loads(json.dumps(tokenizer.parse_reply(reply)))
        assert next_turn(tokenizer, stored) == expected_turn(reply), reply


def test_kept_ids_are_masked_as_their_parts_are(tokenizer):
    reply = ids_of(b"the", PYTHON, b"1", PYTHON_END, OUTPUT, b"1", OUTPUT_END, b"!")
    ids, mask = tokenizer.render_conversation([QUESTION, tokenizer.parse_reply(reply)])
    assert mask[ids.index(ASSISTANT) :] == [0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("kept", [ids_of(b"thy"), ids_of(b"the", END, USER), [10**9], "the", 7, [[1]], None, []])
def test_the_text_wins_over_ids_that_spell_something_else(tokenizer, kept):
    message = {"role": "assistant", "content": "the", "generated_ids": kept}
    assert next_turn(tokenizer, message) == expected_turn(["the"])


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([BOS, USER, 97, USER_END, ASSISTANT, 97], "without the prompt"),
        ([97, END, 97], "position 1 ends the reply"),
        ([97, USER], r"<\|user_start\|> at position 1 has no place"),
        ([97, 909], "909 at position 1 is not an id"),
        ([[97, 98]], "position 0 is not an id"),
    ],
)
def test_ids_that_are_no_reply_are_refused(tokenizer, ids, cause):
    with pytest.raises(ValueError, match=cause):
        tokenizer.parse_reply(ids)


def test_tokens_that_were_added_later(tokenizer):
    tokenizer.add_tokens(["<think>"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    assert tokenizer.parse_reply([909, 97, END, 910]) == {"role": "assistant", "content": "<think>a"}
    assert next_turn(tokenizer, tokenizer.parse_reply(ids_of("<think>"))) == expected_turn(["<think>"])
