"""Assistant masks, with tags and without."""

import itertools
import random
import time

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


def loop(turn, prompt):
    """A template that writes `turn` for each message `m`."""
    return "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}"


@pytest.mark.parametrize(
    ("header", "closer", "after"),
    [
        ("<|im_start|>ROLE\n", "<|im_end|>\n", "<|im_start|>system\nStay calm.<|im_end|>\n"),
        ("<|im_start|>ROLE\n", "<|im_end|>\n", "<|im_start|>note\n{{ loop.revindex }} left<|im_end|>\n"),
        ("<|im_start|>ROLE\n", "<|im_end|>\n", "<|im_start|>user\n"),
        ("<|ROLE|>", "<|end|>", "<|system|>Stay calm.<|end|>"),
        ("<|ROLE|>", "<|end|></s>", "<|user|>"),
        ("<|start_header_id|>ROLE<|end_header_id|>", "<|eot_id|>", "<|start_header_id|>user<|end_header_id|>"),
        ("ROLE:\n", "\n\n", "User:\n"),
    ],
)
def test_a_turn_that_the_template_adds_behind_a_reply_is_not_trained_on(any_template, header, closer, after):
    turn = header.replace("ROLE", "{{ m.role }}") + "{{ m.content }}" + closer
    template = loop(
        turn + "{% if m.role == 'assistant' %}" + after + "{% endif %}", header.replace("ROLE", "assistant")
    )
    assert trained_text(any_template[0], PLAIN, template) == f"Hello!{closer}Fine.{closer}"


def test_a_template_whose_reply_opens_the_users_turn(any_template):
    template = "<s>[INST] " + loop("{{ m.content }}{{ ' [/INST]' if m.role == 'user' else '</s><s>[INST] ' }}", "")
    assert trained_text(any_template[0], PLAIN, template) == "Hello!</s>Fine.</s>"


CALLED = [
    user("q"),
    assistant("", tool_calls=[{"name": "f", "id": "7"}]),
    {"role": "tool", "content": "r"},
    assistant("A"),
]
TURN, PROMPT = "<|{{ m.role }}|>{{ m.content }}", "<|assistant|>"
CALL = "{% for c in m.tool_calls %}[{{ c.name }}MORE]{% endfor %}"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        # There is a line end before EOS, or an id, only where the call is not last.
        (loop(TURN + CALL.replace("MORE", "") + "{{ '' if loop.last else '\\n' }}</s>", PROMPT), "[f]\n</s>A</s>"),
        (loop(TURN + CALL.replace("MORE", "{{ ' id' if messages[2] }}") + "</s>", PROMPT), "[f id]</s>A</s>"),
        # The prompt and the whole chat differ in white space.
        (loop(TURN + "{{ '' if loop.last else '\\n' }}</s>", PROMPT), "\n</s>A</s>"),
        (loop(TURN + "</s>", "{{ '\\n' }}" + PROMPT), "</s>A</s>"),
        (loop("<|{{ m.role }}|>   <|end|>{{ m.content }}</s>", PROMPT + " <|end|>"), "</s>A</s>"),
        # The prompt goes on with words of its own.
        (loop(TURN + "</s>", PROMPT + "Let me see:"), "</s>A</s>"),
        # Every rendering ends with a system turn, or with a prompt that has an empty thought.
        (loop(TURN + "</s>", PROMPT).replace("{% if add", "<|system|>Act.</s>{% if add"), "</s>A</s>"),
        (loop(TURN + "</s>", "") + PROMPT + "<think></think>", "</s>A</s>"),
        # The assistant's turn goes on behind a result.
        (loop("{{ '(%s)' % m.content if m.role == 'tool' else m.content + '</s>' if loop.index == 4 else "
              "'<|' + m.role + '|>' + m.content + '</s>' }}", PROMPT), "</s>A</s>"),
    ],
    ids=range(9),
)  # fmt: skip
def test_masks_where_a_chat_ends_otherwise_than_it_goes_on(any_template, template, expected):
    assert trained_text(any_template[0], CALLED, template) == expected


def test_a_template_that_takes_only_parts_of_its_own(any_template):
    asks = "{{ m.content[0].language.upper() }}: {{ m.content[0].text }}"
    template = loop(
        "<|{{ m.role }}|>{% if m.role == 'user' %}" + asks + "{% else %}{{ m.content }}{% endif %}</s>", PROMPT
    )
    chat = [user([{"language": "de", "text": "Yes"}]), assistant("Ja")]
    assert trained_text(any_template[0], chat, template) == "Ja</s>"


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


NUMBERED = loop("<|{{ m.role }}|>{{ loop.index }}\n{{ m.content }}</s>", "<|assistant|>{{ messages | length + 1 }}\n")


def test_the_number_of_a_turn_is_not_trained_on(any_template):
    assert trained_text(any_template[0], PLAIN * 30, NUMBERED) == "Hello!</s>Fine.</s>" * 30


def test_the_runs_looked_at_grow_in_step_with_the_paragraphs(any_template, monkeypatch):
    class Counted(tuple):
        def __iter__(self):
            seen.append(len(self))
            return super().__iter__()

    def of_runs(*args, stock=bundle_tracing._of_runs):
        made = stock(*args)
        made._runs = Counted(made._runs)
        return made

    seen, (ours, stock) = [], any_template
    monkeypatch.setattr(bundle_tracing, "_of_runs", of_runs)
    template = "{{ messages[0].content.strip().replace('\\r\\n', '\\n').replace('\\n\\n', '\\n') }}"
    rows = [
        each.apply_chat_template([user("a\r\n\r\n" * 500)], chat_template=template, return_dict=False)
        for each in (ours, stock)
    ]
    assert rows[0] == rows[1] and 500 < sum(seen) < 500 * 100


def test_time_spent_waiting_does_not_count_against_a_template(any_template, monkeypatch):
    monkeypatch.setattr(bundle_tracing, "MAX_SECONDS", 0.05)
    template = "{{ wait() or '' }}{{ messages[0].content.upper() }}"
    ids = any_template[0].apply_chat_template(
        PLAIN, chat_template=template, return_dict=False, wait=lambda: time.sleep(0.1)
    )
    assert any_template[0].decode(ids) == "HI THERE"


@pytest.mark.slow
@pytest.mark.parametrize("template", [CHATML, NUMBERED, "qwen3", "gemma4_v7"])
def test_the_messages_rendered_grow_in_step_with_a_chat(any_template, monkeypatch, template):
    counts, runs = [], bundle_tracing.Template.runs
    spy = lambda self, variables: counts.append(len(variables["messages"])) or runs(self, variables)  # noqa: E731
    monkeypatch.setattr(bundle_tracing.Template, "runs", spy)
    tokenizer, template = tokenbundle.load(any_template[0].name_or_path), trl_templates().get(template, template)
    tokenizer.apply_chat_template(PLAIN * 100, chat_template=template, **MASKS)
    assert 400 <= sum(counts) < 400 * 4
