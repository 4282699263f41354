"""Chats whose roles have come up before take a short cut, which must change nothing."""

import random

import pytest
from chat_cases import CHATML, MASKS, PLAIN, TAGGED_CHATML, trl_templates
from references import generated_texts

import tokenbundle
from tokenbundle.remote import bundle_jinja, bundle_template_plans

TEXTS = ["", " ", "\n", "\n\nx", "<think>\n", "<|im_end|>", "<|im_", "</think>", "x", "user", *generated_texts(40)]
# Each of these depends on a content in some way.
LOOKS = ["c | trim", "c | length", "c == 'x'", "c in 'a user'", "'x' in c", "c[:1]", "c.upper()", "c is lower", "[c]"]
LOOKS += ["c | int", "c is iterable", "(c ~ '') | trim", "(c + '') | first", "copy(c) | trim", "{'x': 1}[c]", "c or 0"]


def results(tokenizer, template, chats):
    found = tokenizer.apply_chat_template(chats, chat_template=template, **MASKS)
    return found["input_ids"], found["assistant_masks"]


def check(tokenizer, template, monkeypatch):
    rng = random.Random(template)
    chats = [[{**message, "content": rng.choice(TEXTS)} for message in PLAIN] for _ in range(24)]
    with monkeypatch.context() as patch:
        patch.setattr(bundle_template_plans, "_shape_of", lambda messages: None)
        sound, expected = [], []
        for chat in chats:
            try:
                expected.append(results(tokenizer, template, chat))
                sound.append(chat)
            except Exception:
                continue
    assert len(sound) > 8
    assert list(zip(*results(tokenizer, template, sound), strict=True)) == expected


@pytest.mark.parametrize("name", ["nanochat", "spiece", "curriculum", "gpt2", "merges"])
@pytest.mark.parametrize("template", [CHATML, TAGGED_CHATML], ids=["untagged", "tagged"])
def test_each_family(chat_bundles, name, template, monkeypatch, engine):
    check(tokenbundle.load(chat_bundles[name]), template, monkeypatch)


@pytest.mark.parametrize("look", LOOKS)
def test_a_template_that_looks_into_a_content(any_template, look, monkeypatch):
    template = "{% macro copy(text) %}{{ text }}{% endmacro %}{% for m in messages %}{% set c = m.content %}"
    template += "<s>{% generation %}{{ LOOK }}</s>{% endgeneration %}{% endfor %}".replace("LOOK", look)
    check(tokenbundle.load(any_template[0].name_or_path), template, monkeypatch)


@pytest.mark.slow
@pytest.mark.one_line
def test_trls_templates(any_template, monkeypatch):
    tokenizer = tokenbundle.load(any_template[0].name_or_path)
    for name, template in trl_templates().items():
        if not name.startswith(("idefics", "smolvlm", "llava")):  # These take only lists of parts.
            check(tokenizer, template, monkeypatch)


def test_a_batch_is_rendered_only_a_few_times(chat_bundles, monkeypatch):
    calls, runs = [], bundle_jinja.Template.runs
    monkeypatch.setattr(bundle_jinja.Template, "runs", lambda *args: calls.append(1) or runs(*args))
    results(tokenbundle.load(chat_bundles["gpt2"]), CHATML, [PLAIN] * 100)
    assert 0 < len(calls) < 20


def test_offsets_are_those_of_the_chat_as_it_was(chat_bundles):
    tokenizer, chat = tokenbundle.load(chat_bundles["gpt2"]), list(PLAIN)
    found = [tokenizer.apply_chat_template(chat, return_dict=True) for _ in range(3)][-1]
    chat.append(PLAIN[0])
    assert found.tokens() == tokenizer.convert_ids_to_tokens(found["input_ids"])
