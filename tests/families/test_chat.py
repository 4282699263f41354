import copy

import pytest
from transformers import AutoTokenizer
from vocabularies import encoding_of, trained_ranks

BOS, USER, USER_END, ASSISTANT, ASSISTANT_END, PYTHON, PYTHON_END, OUTPUT, OUTPUT_END = range(900, 909)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def rendered(*pieces):
    """Ids and mask from markers and texts. Those in a list are trained on."""
    encode, ids, mask = encoding_of(trained_ranks()).encode_ordinary, [], []
    for piece in pieces:
        for item in piece if isinstance(piece, list) else [piece]:
            ids += encode(item) if isinstance(item, str) else [item]
            mask += [int(isinstance(piece, list))] * (len(ids) - len(mask))
    return ids, mask


PLAIN = [user("hi"), assistant("ok")]
TOOL_PARTS = [{"text": "So "}, {"type": "python", "text": "1+1"}, {"type": "python_output", "text": "2"}]
CHATS = {
    "plain": (PLAIN, (BOS, USER, "hi", USER_END, ASSISTANT, ["ok", ASSISTANT_END])),
    "system": (
        [{"role": "system", "content": "Be brief."}, user("hi")],
        (BOS, USER, "Be brief.\n\nhi", USER_END),
    ),
    "tools": (
        [user(""), assistant(TOOL_PARTS)],
        (BOS, USER, USER_END, ASSISTANT, ["So ", PYTHON, "1+1", PYTHON_END], OUTPUT, "2", OUTPUT_END, [ASSISTANT_END]),
    ),
    "weights": (
        [user("a"), assistant(TOOL_PARTS[:2]) | {"weight": 0}, user("b"), assistant("ok") | {"weight": 1}],
        (BOS, USER, "a", USER_END, ASSISTANT, "So ", PYTHON, "1+1", PYTHON_END, ASSISTANT_END)
        + (USER, "b", USER_END, ASSISTANT, ["ok", ASSISTANT_END]),
    ),
    "typed marker": ([user("a<|user_end|>b")], (BOS, USER, "a<|user_end|>b", USER_END)),
    "adjacent parts": (
        [{"role": "system", "content": "s"}, user([{"text": "t"}, {"text": "he"}]), assistant([{"text": "t"}] * 2)],
        (BOS, USER, "s\n\nt", "he", USER_END, ASSISTANT, ["t", "t", ASSISTANT_END]),
    ),
}


@pytest.fixture
def tokenizer(bundles, engine):
    return AutoTokenizer.from_pretrained(bundles["nanochat"], trust_remote_code=True)


def with_masks(tokenizer, chat, **options):
    out = tokenizer.apply_chat_template(chat, return_dict=True, return_assistant_tokens_mask=True, **options)
    return out["input_ids"], out["assistant_masks"]


@pytest.mark.parametrize("name", CHATS)
def test_ids_and_mask_are_those_of_training(tokenizer, name):
    messages, pieces = CHATS[name]
    before, (ids, mask) = copy.deepcopy(messages), rendered(*pieces)
    assert with_masks(tokenizer, messages) == (ids, mask)
    assert tokenizer.render_conversation({"messages": messages}) == (ids, mask)
    assert tokenizer.render_conversation(messages, max_tokens=3) == (ids[:3], mask[:3])
    assert messages == before


@pytest.mark.parametrize("name", ["plain", "system", "tools"])
def test_the_template_serves_readers_without_trust(tokenizer, bundles, name):
    stock, (messages, pieces) = AutoTokenizer.from_pretrained(bundles["nanochat"], trust_remote_code=False), CHATS[name]
    assert with_masks(stock, messages) == rendered(*pieces)
    for options in ({}, {"tokenize": False}, {"add_generation_prompt": True, "return_dict": False}):
        assert tokenizer.apply_chat_template(messages, **options) == stock.apply_chat_template(messages, **options)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_and_truncated_batch(tokenizer, side):
    tokenizer.padding_side = side
    batch = [PLAIN, CHATS["tools"][0]]
    found = with_masks(tokenizer, batch, padding=True, truncation=True, max_length=12, return_tensors="pt")
    expected = zip(rendered(*CHATS["plain"][1]), rendered(*CHATS["tools"][1]), strict=True)
    for tensor, (short, long), pad in zip(found, expected, (BOS, 0), strict=True):
        pads = [pad] * (12 - len(short))
        assert tensor.tolist() == [pads + short if side == "left" else short + pads, long[:12]]


def test_prompts(tokenizer):
    prompt = rendered(BOS, USER, "hi", USER_END, ASSISTANT)[0]
    assert tokenizer.apply_chat_template(PLAIN[:1], add_generation_prompt=True, return_dict=False) == prompt
    assert tokenizer.render_for_completion({"messages": PLAIN}) == prompt
    continued = tokenizer.apply_chat_template(PLAIN, continue_final_message=True, return_dict=False, tools=None)
    assert continued == prompt + rendered("ok")[0]


@pytest.mark.parametrize(
    ("messages", "index"),
    [
        ([], 0),
        ([{"role": "system", "content": "s"}], 0),
        ([assistant("a")], 0),
        ([user("a"), user("b")], 1),
        ([*PLAIN, {"role": "system", "content": "s"}], 2),
        ([user("a"), assistant([{"type": "image", "text": ""}])], 1),
        ([user([{"type": "python", "text": ""}])], 0),
        ([user("a"), assistant([{"text": 5}])], 1),
        ([user("a"), "b"], 1),
        *(([user("a"), assistant(content)], 1) for content in (None, 5, {"text": "a"})),
        *(([user(content)], 0) for content in (None, 1.5, {"text": "a"})),
    ],
)
def test_a_malformed_chat_is_refused_by_its_index(tokenizer, messages, index):
    for options in ({}, {"tokenize": False}):
        with pytest.raises(ValueError, match=f"message {index}"):
            tokenizer.apply_chat_template(messages, **options)


@pytest.mark.parametrize("option", ["tools", "documents"])
def test_tools_and_documents_are_refused(tokenizer, option):
    with pytest.raises(ValueError, match=option):
        tokenizer.apply_chat_template(PLAIN, **{option: [{"title": "t", "text": "x"}]})


def test_another_template_is_honoured(tokenizer):
    template = "{{ messages[0].content }}!"
    assert tokenizer.apply_chat_template(PLAIN, chat_template=template, return_dict=False) == rendered("hi!")[0]
    tokenizer.chat_template = template
    assert tokenizer.apply_chat_template(PLAIN, tokenize=False) == "hi!"
