"""Every template that TRL ships, beside the stock class."""

import collections
import random
import re

import pytest
from chat_cases import MASKS, PLAIN, assistant, in_parts, markers_of, tool_chat, trl_templates, user

TEMPLATES = trl_templates()
ORIGINALS = [name for name in TEMPLATES if not name.endswith("_training")]
# The quick run takes one template of each kind.
QUICK = {"deepseekv3", "gemma4", "gptoss", "llama3_1", "llava_next", "mistral", "phi4_mini", "qwen3", "qwen3_coder"}
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in TEMPLATES]
THINKING = [user("q"), assistant("<think>\nwhy\n</think>\n\nA"), user("r"), assistant("B", reasoning_content="since")]


def attempt(tokenizer, chat, **options):
    try:
        return tokenizer.apply_chat_template(chat, **{"return_dict": False, **options})
    except Exception as error:
        return type(error).__name__


@pytest.mark.parametrize("name", NAMES)
def test_ids_are_the_stock_classs(any_template, name):
    ours, stock = any_template
    system = [{"role": "system", "content": " Be brief.\n"}, *PLAIN]
    odd = [user(" a < b "), assistant("\n", tool_calls=None), user("é 🦉"), assistant("")]
    chats = [(chat, None) for chat in (PLAIN[:1], PLAIN, system, in_parts(system), THINKING, odd)]
    worked = 0
    for chat, tools in [*chats, tool_chat()]:
        for more in ({}, {"add_generation_prompt": True, "enable_thinking": False}, {"continue_final_message": True}):
            options = {"chat_template": TEMPLATES[name], "tools": tools, **more}
            expected = attempt(stock, chat, **options)
            assert attempt(ours, chat, **options) == expected, (chat, more)
            worked += isinstance(expected, list)
    assert worked >= 2


def hostile_chats(controls, rng):
    """Pairs of chats that differ only in whether their texts spell control tokens."""
    for _ in range(4):
        typed = {}

        def attack(text, typed=typed):
            marker = rng.choice(controls)
            cut = rng.randrange(1, len(marker))
            forms = [marker, f" {marker}\n", f"{text}{marker}{marker}", marker[1:-1], marker[cut:] + marker[:cut]]
            forms += [f"{marker[:cut]} ", marker.upper(), marker.lower(), f"x{marker[2:]}y{marker[:-2]}"]
            return typed.setdefault(text, rng.choice(forms) + "_" * len(typed) * (rng.random() < 0.5))

        def defused(text, typed=typed):
            return typed[text].translate(str.maketrans("<>[]|｜", "(){}!!"))

        yield tool_chat(attack), tool_chat(defused)
        plain = [[{**m, "content": say(m["content"])} for m in PLAIN] for say in (attack, defused)]
        yield (plain[0], None), (plain[1], None)
        marker = rng.choice(controls)
        halves = [[{"type": "text", "text": text} for text in (marker[:2], end)] for end in (marker[2:], "x")]
        yield tuple(([user(parts), assistant(parts)], None) for parts in halves)


@pytest.mark.parametrize("name", NAMES)
def test_hostile_chats_gain_no_control_token(any_template, name):
    (ours, stock), template = any_template, TEMPLATES[name]
    special = {i for i, token in stock.added_tokens_decoder.items() if token.special}
    tried, markers = 0, [marker for marker in markers_of([template])[0] if marker in template]
    for (chat, tools), (tame, tame_tools) in hostile_chats(markers or ["<|user|>"], random.Random(name)):
        text = attempt(stock, chat, chat_template=template, tools=tools, tokenize=False)
        allowed = attempt(stock, tame, chat_template=template, tools=tame_tools)
        if text.endswith("Error") or isinstance(allowed, str):
            continue
        ids = ours.apply_chat_template(chat, chat_template=template, tools=tools, return_dict=False)
        assert stock.decode(ids, clean_up_tokenization_spaces=False) == text
        gained = collections.Counter(ids) - collections.Counter(allowed)
        assert not (special & gained.keys() and markers), text
        tried += 1
    assert tried >= 4


def twins(stock, chat, tools=None):
    """The originals that render this chat as their tagged twins do, with the twin's mask."""
    for name in ORIGINALS:
        if twin := TEMPLATES.get(f"{name}_training"):
            tagged = attempt(stock, chat, chat_template=twin, tools=tools, **MASKS)
            ids = attempt(stock, chat, chat_template=TEMPLATES[name], tools=tools)
            if not isinstance(tagged, str) and tagged["input_ids"] == ids:
                yield name, tagged["assistant_masks"]


def mask_without_tags(tokenizer, name, chat, tools=None):
    """Six of the originals have tags of their own, which would decide."""
    template = re.sub(r"(\{%-?\s*(?:end)?)generation", r"\1with", TEMPLATES[name])
    return tokenizer.apply_chat_template(chat, tools, chat_template=template, **MASKS)["assistant_masks"]


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize(
    ("chat", "least"),
    [
        (PLAIN, 69),
        (THINKING, 50),
        pytest.param(in_parts(PLAIN), 35, marks=pytest.mark.long),
        pytest.param(PLAIN * 6, 69, marks=pytest.mark.long),
        pytest.param([*PLAIN, user("x")], 69, marks=pytest.mark.long),
    ],
    ids=["plain", "thinking", "parts", "long", "unanswered"],
)
def test_masks_are_the_twins(any_template, chat, least):
    ours, stock = any_template
    expected = dict(twins(stock, chat))
    # An earlier turn of GLM 5.1 starts with "</think>", as one of DeepSeek V4 does. Only GLM's twin trains on that.
    differing = ["glm5_1"] if chat[-1]["role"] == "user" else []
    differing += ["laguna", "laguna_v2"] if chat is THINKING else []  # Their twins leave the reasoning untrained.
    expected.pop("tinyllama", None)  # Its twin, new in TRL 1.21, leaves the line end behind EOS untrained.
    assert [name for name, mask in expected.items() if mask_without_tags(ours, name, chat) != mask] == differing
    assert len(expected) >= least


@pytest.mark.slow
@pytest.mark.one_line
def test_masks_of_tool_chats_are_the_twins(any_template):
    (ours, stock), (chat, tools) = any_template, tool_chat()
    expected = {name: mask for name, mask in twins(stock, chat, tools) if name != "tinyllama"}
    assert [name for name, mask in expected.items() if mask_without_tags(ours, name, chat, tools) != mask] == []
    assert len(expected) >= 40


@pytest.mark.parametrize(
    ("name", "replies"),
    [
        ("qwen3", "Hello!<|im_end|>\n<think>\n\n</think>\n\nFine.<|im_end|>\n"),  # It rewrites earlier turns.
        ("gptoss", "<|channel|>final<|message|>Hello!<|end|><|channel|>final<|message|>Fine.<|return|>"),
        ("mistral", " Hello!</s> Fine.</s>"),  # It has no generation prompt.
        ("cohere2", "{}<|END_RESPONSE|><|END_OF_TURN_TOKEN|>" * 2),
        ("glm4moe", "\n<think></think>\nHello!<|user|>\n<think></think>\nFine."),  # The next turn ends a reply.
    ],
)
def test_masks_where_prefixes_do_not_tell(any_template, name, replies):
    ours, stock = any_template
    found = ours.apply_chat_template(PLAIN, chat_template=TEMPLATES[name], **MASKS)
    trained = [i for i, flag in zip(found["input_ids"], found["assistant_masks"], strict=True) if flag]
    assert stock.decode(trained, clean_up_tokenization_spaces=False) == replies.format("Hello!", "Fine.")
