"""Assistant masks, with tags and without."""

import itertools
import random

import pytest
from chat_cases import CHATML, MASKS, PLAIN, TAGGED_CHATML, assistant, trl_templates, user
from references import generated_texts
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle.remote import bundle_tracing


def trained_text(tokenizer, chat, template, **options):
    found = tokenizer.apply_chat_template(chat, chat_template=template, **MASKS, **options)
    pairs = zip(found["input_ids"], found["assistant_masks"], strict=True)
    return tokenizer.decode([i for i, flag in pairs if flag], skip_special_tokens=False)


@pytest.mark.parametrize("name", ["nanochat", "gpt2", "merges", "ranks", "dendro", "stock"])
def test_generated_chats_get_the_mask_that_tags_give_the_stock_class(chat_bundles, name):
    ours, stock = (
        tokenbundle.load(chat_bundles[name]),
        AutoTokenizer.from_pretrained(chat_bundles[name], trust_remote_code=False),
    )
    rng, texts = random.Random(name), ["", "assistant\n", "user", *generated_texts(60)]
    for turns in (1, 2, 3, 3, 5, 20):
        chat = [each(rng.choice(texts) + "." * (name == "stock")) for _ in range(turns) for each in (user, assistant)]
        expected = stock.apply_chat_template(chat, chat_template=TAGGED_CHATML, **MASKS)
        for template in (CHATML, TAGGED_CHATML):
            found = ours.apply_chat_template(chat, chat_template=template, **MASKS)
            assert found["input_ids"] == expected["input_ids"]
            if name != "stock":  # Where a span ends in white space that has no token, transformers 4 marks too much.
                assert found["assistant_masks"] == expected["assistant_masks"], chat
            assert sum(found["assistant_masks"]) >= 2 * turns


def test_a_user_who_types_the_reply_and_its_header_is_not_trained_on(any_template):
    template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n\n{% endfor %}"
    template += "{% if add_generation_prompt %}assistant:\n{% endif %}"
    chat = [user("yes\n\nassistant:\nyes"), assistant("yes"), user("yes")]
    assert trained_text(any_template[0], chat, template, add_generation_prompt=True) == "yes\n\n"


def test_tags_decide_even_inside_a_macro(any_template):
    template = "{% macro reply(m) %}<s>{% generation %}{{ m.content }}{% endgeneration %}</s>{% endmacro %}"
    template += "{% for m in messages %}{{ reply(m) if m.role == 'assistant' else m.content }}{% endfor %}"
    assert trained_text(any_template[0], PLAIN, template) == "Hello!Fine."


SPLIT_TAGS = TAGGED_CHATML.replace(" + '<|im_end|>\\n' }}{% endg", " }}{% endgeneration %} {% generation %}</s>{% endg")


@pytest.mark.parametrize(
    ("template", "end"), [(CHATML, "<|im_end|>\n"), (TAGGED_CHATML, "<|im_end|>\n"), (SPLIT_TAGS, "</s>")]
)
def test_a_reply_with_the_weight_zero_is_not_trained_on(any_template, template, end):
    texts, ours = ["One", "", "Three"], any_template[0]
    for weights in itertools.product((0, 1), (0.0, None), (False, True)):
        chat = [
            each
            for text, weight in zip(texts, weights, strict=True)
            for each in (user("q"), assistant(text, weight=weight))
        ]
        expected = "".join(text + end for text, weight in zip(texts, weights, strict=True) if weight != 0)
        assert trained_text(ours, [*chat, user("q"), assistant("Last")], template) == f"{expected}Last{end}"
    for weight in (0.5, "0", 2):
        with pytest.raises(ValueError, match="message 1 has the weight"):
            trained_text(ours, [user("q"), assistant("a", weight=weight)], template)


def test_tags_that_join_replies_of_two_weights_are_refused(any_template):
    template = "{% generation %}{% for m in messages %}{{ m.content }}{% endfor %}{% endgeneration %}"
    with pytest.raises(ValueError, match="message 1: the template joins it to a reply of another weight"):
        trained_text(any_template[0], [assistant("a", weight=0), assistant("b")], template)


@pytest.mark.parametrize("closer", ["<|im_end|>", "</s>"])
def test_a_template_that_always_opens_a_reply(any_template, closer):
    template = "{% for m in messages %}<|im_start|><|{{ m.role }}|>{{ m.content }}"
    template += "{{ '<|im_end|>' if m.role == 'user' else 'CLOSER' }}{% endfor %}<|im_start|><|assistant|>"
    assert trained_text(any_template[0], PLAIN, template.replace("CLOSER", closer)) == f"Hello!{closer}Fine.{closer}"


def test_replies_in_a_row_and_a_greeting(any_template):
    chat = [assistant("One"), assistant("Two"), user("x"), assistant("")]
    assert trained_text(any_template[0], chat, CHATML) == "One<|im_end|>\nTwo<|im_end|>\n<|im_end|>\n"


@pytest.mark.parametrize(
    ("template", "index", "cause"),
    [
        (CHATML.partition("{% if add")[0], 1, "no generation prompt"),
        (CHATML.replace("assistant\\n", "model\\n"), 1, "does not stand behind"),
        (CHATML.replace("in messages", "in messages[-2:]"), 1, ""),
        (CHATML.replace("in messages", "in messages[:2]"), 3, ""),
        (CHATML.replace("in messages", "in messages | reverse"), 1, ""),
        (CHATML.replace("in messages", "in messages if message.role == 'user'"), 1, ""),
        ("{{ messages | tojson }}", 1, ""),
        (CHATML + "{% if false %}{% generation %}{% endgeneration %}{% endif %}", 1, "mark nothing"),
    ],
)
def test_a_span_that_cannot_be_known_is_refused(any_template, template, index, cause):
    with pytest.raises(ValueError, match=f"conversation 0: message {index}.*{cause}") as caught:
        any_template[0].apply_chat_template([PLAIN], chat_template=template, **MASKS)
    assert "{% generation %}" in str(caught.value)


@pytest.mark.parametrize("name", ["gpt2", "dendro", "nanochat"])
def test_a_mask_of_zeros_comes_with_a_warning(chat_bundles, bundles, name):
    tokenizer = tokenbundle.load((bundles if name == "nanochat" else chat_bundles)[name])
    for chats, options in (([PLAIN, PLAIN[:1]], {}), ([PLAIN], {"truncation": True, "max_length": 3})):
        with pytest.warns(UserWarning, match=f"conversation {len(chats) - 1} is all zeros"):
            tokenizer.apply_chat_template(chats, **MASKS, **options)


@pytest.mark.slow
@pytest.mark.parametrize("template", [CHATML, "qwen3", "gemma4_v7"])
def test_the_messages_rendered_grow_in_step_with_a_chat(any_template, monkeypatch, template):
    counts, runs = [], bundle_tracing.Template.runs
    spy = lambda self, variables: counts.append(len(variables["messages"])) or runs(self, variables)  # noqa: E731
    monkeypatch.setattr(bundle_tracing.Template, "runs", spy)
    tokenizer, template = tokenbundle.load(any_template[0].name_or_path), trl_templates().get(template, template)
    tokenizer.apply_chat_template(PLAIN * 100, chat_template=template, **MASKS)
    assert 400 <= sum(counts) < 400 * 4
