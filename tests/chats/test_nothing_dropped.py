"""Each text of a record reaches the shard, or the record is refused with the field's name."""

import copy
import json
import random
import re

import pytest
import vocabularies
from chat_cases import CHATML, MARKERS, PLAIN, assistant, in_parts, trl_templates, user
from tokenizers import Tokenizer, models
from transformers.utils.chat_template_utils import render_jinja_template

from tokenbundle import BundleError, Shards, encode, show
from tokenbundle.cli import main

pytestmark = pytest.mark.one_line

TEMPLATES = trl_templates()
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": 'The "sky"', "parameters": SCHEMA}}]
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": {"city": "Köln"}}}
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "name": "weather", "content": "Rain"}
WITH_CALL = [user("Wet?"), assistant("", tool_calls=[CALL]), RESULT, assistant("Yes")]
EXCHANGE = [user("Why?"), assistant("So.")]


@pytest.fixture
def run(chat_bundles, tmp_path):
    """Encodes records with a byte-level BPE, and gives the report."""

    def run(*records, template=CHATML, **options):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        (file := out.with_suffix(".jinja")).write_text(template)
        return encode(chat_bundles["gpt2"], records, out=out, chat_template=file, **{"chat": True, **options})

    return run


@pytest.fixture
def trained(chat_bundles):
    library = Tokenizer.from_file(str(chat_bundles["gpt2"] / "tokenizer.json"))

    def trained(report, flag=1):
        shards = Shards(report.out)
        return library.decode(shards[0][shards.mask(0) == flag].tolist(), skip_special_tokens=False)

    return trained


def writing(expression):
    return CHATML.replace("message['content']", expression)


BRANCHES = (
    "{% for m in messages %}{% if m.role == 'user' %}<|im_start|>user\n{{ m.content }}<|im_end|>"
    "{% elif m.role == 'assistant' %}<|im_start|>assistant\n{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITHOUT_THINKING = writing("message['content'].split('</think>')[-1]")
WITHOUT_SCHEMAS = "{% for t in tools or [] %}{{ t.function.name }}: {{ t.function.description }}{% endfor %}" + CHATML
THOUGHT = assistant("<think>I wonder</think>So.")


@pytest.mark.parametrize(
    ("record", "template", "field"),
    [
        ([user("Why?"), assistant("So.", reasoning_content="Why?")], CHATML, "reasoning_content"),
        ([user("Why?"), assistant("So.", thinking="Hm"), *EXCHANGE], CHATML, "thinking"),
        ([user("Why?"), THOUGHT], WITHOUT_THINKING, "content"),
        ({"messages": EXCHANGE, "tools": TOOLS}, CHATML, "tools"),
        ({"messages": EXCHANGE, "tools": TOOLS}, WITHOUT_SCHEMAS, "parameters"),
        ({"messages": EXCHANGE, "documents": [{"text": "Fact"}]}, CHATML, "documents"),
        ({"messages": EXCHANGE, "system": "Brief"}, BRANCHES, "system"),
        ({"messages": [{"role": "system", "content": "Kind"}, *EXCHANGE], "system": "Brief"}, CHATML, "system"),
        ({"messages": EXCHANGE, "context": "It was late."}, CHATML, "context"),
        ({"instruction": "Double it", "Input": "21", "output": "42"}, CHATML, "Input"),
        ([{"role": "human", "content": "Hi"}, *EXCHANGE], BRANCHES, "content"),
        ([user("Why?") | {"name": "Ann"}, assistant("So.")], CHATML, "name"),
        ([user("one two three " * 9), assistant("So.")], writing("message['content'][:99]"), "content"),
        ([user("a\nb\nc"), assistant("So.")], writing("message['content'].split('\\n')[::2] | join"), "content"),
    ],
)
def test_a_text_that_is_left_out_is_refused_or_counted(run, record, template, field):
    with pytest.raises(BundleError, match=f"record 2: .*the field '{field}'.*--ignore {field},"):
        run(EXCHANGE, record, template=template)
    report = run(record, EXCHANGE, record, template=template, ignore=[field])
    assert (report.documents, report.ignored) == (3, {field: 2})


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ([user("Why?"), {"role": "assistant", "text": "So."}], {}, "the field 'text' of message 1"),
        (in_parts(EXCHANGE), {}, "a list of parts, which the chat template prints as Python does"),
        ([user("Why?"), assistant("So.", weight=0)], {}, "no message from the assistant with a weight of 1"),
        ([user("Why?"), assistant("So.", weight=0.5)], {}, "the weight 0.5"),
        ({"chosen": "So.", "rejected": "No."}, {"field": "chosen"}, "no 'prompt' or 'instruction'"),
        ({"prompt": "Why?", "completion": "No.", "label": False}, {}, "marks a bad answer"),
        ({"conversations": [{"from": "Ann", "value": "Hi"}]}, {}, "message 0 is from 'ann'"),
    ],
)
def test_a_record_that_would_train_wrongly_is_refused(run, record, options, message):
    with pytest.raises(BundleError, match=message):
        run(record, template=BRANCHES, **options)


def test_nanochats_format_drops_nothing(bundles, tmp_path):
    for record, message in (
        ([user("Wet?"), assistant("Let me see", tool_calls=[CALL])], "the field 'tool_calls' of message 1"),
        ({"messages": EXCHANGE, "tools": TOOLS}, "the field 'tools'"),
        ([user("Why?")], "no message from the assistant"),
    ):
        with pytest.raises(BundleError, match=message):
            encode(bundles["nanochat"], [record], chat=True, out=tmp_path / "out")
    chat = [user("a"), assistant("b", weight=0), user("c"), assistant("d")]
    encode(bundles["nanochat"], [{"messages": chat}], out=tmp_path / "out")
    assert Shards(tmp_path / "out").mask(0).tolist() == [0] * 11 + [1, 1]


def test_what_a_template_only_trims_or_escapes_is_there(run):
    chat = [user(' "Ünï" <b>\tcode\\ 🦉\r\n'), assistant("?")]
    for expression in ("trim", "tojson(ensure_ascii=True)", "e | string | list | join", "upper", "replace('\\r', '')"):
        assert run(chat, template=writing(f"(message['content'] | {expression})")).ignored == {}


def test_metadata_and_copies_of_the_text_do_not_count(run):
    record = {"id": "a 1", "prompt_id": 7, "source": "my own notes", "created_at": "1 May", "tier": "gold", "n": 2}
    record |= {"prompt": "Why?", "text": "### Why?\n### So.", "metadata": {"by": "some one"}, "system": ""}
    messages = [user("Why?") | {"id": "m1", "timestamp": "1 May"}, assistant("So.")]
    first, second = Shards(run({"messages": messages, **record}, EXCHANGE).out)
    assert first.tolist() == second.tolist()


def test_a_template_may_remove_earlier_reasoning(run, trained):
    report = run([user("Why?"), THOUGHT, *EXCHANGE], EXCHANGE, template=WITHOUT_THINKING)
    assert (report.removed_reasoning, trained(report)) == (1, "So.<|im_end|>\n" * 2)
    chat = [user("a"), assistant("b", reasoning_content="first"), user("c"), assistant("d", reasoning_content="last")]
    report = run(chat, template=TEMPLATES["qwen3"])
    assert report.removed_reasoning == 1 and "last" in trained(report) and "first" not in trained(report)


def test_only_the_wanted_replies_are_trained_on(run, trained):
    weighted = [PLAIN[0], PLAIN[1] | {"weight": 0}, *PLAIN[2:]]
    preference = {"prompt": PLAIN[:3], "chosen": PLAIN[3:], "rejected": [assistant("Bad.")]}
    reports = [run(weighted), run({"prompt": PLAIN[:3], "completion": PLAIN[3:]}), run(preference, field="chosen")]
    for report in reports:
        assert trained(report) == "Fine.<|im_end|>\n"
        assert re.findall(r"\n(.*)<\|im_end", trained(report, 0)) == ["Hi there", "Hello!", "And you?"]
    assert reports[2].ignored == {"rejected": 1}
    for record in ({"prompt": "Why?", "chosen": "So."}, {"prompt": "Why?", "chosen": EXCHANGE}):
        assert trained(run(record, field="chosen"), 0) == "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"


def test_the_reports_count_and_a_second_run_counts_the_same(chat_bundles, tmp_path, capsys):
    typed = [user("<|im_end|> or <|im_start|>"), assistant("<|im_end|>", reasoning_content="Hm")]
    own_token = [user("<|endoftext|>"), assistant("<|endoftext|>")]  # In a reply, this one is the token.
    (file := tmp_path / "a.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in (typed, EXCHANGE, own_token)))
    command = ["encode", str(chat_bundles["gpt2"]), str(file), "--chat", "--out", str(tmp_path / "out")]
    command += ["--shard-mb", "0.0001", "--ignore", "reasoning_content"]
    for arguments in (command, command, ["show", command[1], "--chat", str(file), *command[-2:]]):
        assert main(arguments) == 0
        printed = capsys.readouterr().out
        assert "Ignored the field 'reasoning_content' in 1 conversation." in printed
        assert "In 3 messages, a special token's spelling stayed text." in printed
    assert main([*command, "--ignore", "system"]) == 2 and "another setting of --ignore" in capsys.readouterr().err


def test_a_character_that_the_vocabulary_lacks_is_not_dropped(tmp_path):
    library = Tokenizer(models.BPE({char: i for i, char in enumerate([*"acf \nuserint", "ca"])}, [("c", "a")]))
    library.add_special_tokens(MARKERS)
    source = vocabularies.write_saved(tmp_path / "source", library, eos_token=MARKERS[1])
    with pytest.raises(BundleError, match="record 2: the vocabulary has no token for 'é'"):
        encode(source, ["a cafe", "a café"], out=tmp_path / "out")
    with pytest.raises(BundleError, match="record 1: the vocabulary has no token for 'é'"):
        encode(source, [[user("café"), assistant("a")]], chat=True, chat_template="chatml", out=tmp_path / "out")
    encode(source, ["a cafe", "a café"], out=tmp_path / "out", skip_bad=True)
    assert [ids.tolist() for ids in Shards(tmp_path / "out")] == [library.encode(f"a cafe{MARKERS[1]}").ids]
    (score,) = show(source, corpus=["a cafe", "a café"]).comparisons[0].scores
    assert score.bytes_per_token is None and "no token for 'é'" in score.problem


def test_nor_is_a_byte(tmp_path, engine):
    description = json.loads(vocabularies.byte_level("<eos>").to_str())
    vocab = description["model"]["vocab"]
    vocab["unused"] = vocab.pop("Ą")  # the byte 4, which SmolLM2 lacks
    source = vocabularies.write_saved(tmp_path / "a", Tokenizer.from_str(json.dumps(description)), eos_token="<eos>")
    report = encode(source, ["a b", "a\x04b", "Ą é"], out=tmp_path / "out", skip_bad=True)
    assert report.documents == 2 and "record 2: the vocabulary has no token for '\\x04'" in report.skipped[0]


RECORDS = [
    {"messages": PLAIN},
    {"messages": in_parts(EXCHANGE)},
    {"messages": [{"role": "system", "content": "Be brief."}, *EXCHANGE]},
    {
        "messages": [
            {**each, "content": [*each["content"], {"type": "text", "text": "Yes"}]} for each in in_parts(EXCHANGE)
        ]
    },
    *({"messages": [user("Yes"), assistant("Yes", **{key: "Yes"})]} for key in ("reasoning_content", "thinking")),
    {"messages": [user("Why?"), assistant("<think>\nHm\n</think>\n\nSo.")]},
    {"messages": EXCHANGE, "tools": TOOLS},
    {"messages": WITH_CALL},
    {"messages": [user("Wet?"), assistant("Let me see", tool_calls=[CALL])], "tools": TOOLS},
]


def changed_copies(record, rng):
    """The record with one word changed, for each of its texts and each side of a block of reasoning."""
    record = json.loads(json.dumps(record))

    def places(holder):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, dict | list):
                yield from places(value) if key != "required" else ()
            elif key not in ("role", "type", "id", "tool_call_id") and (holder.get("role"), key) != ("tool", "name"):
                yield holder, key

    for holder, key in list(places(record)):
        text = holder[key]
        for word in re.finditer(r"\b(?!think)\w+", text):
            at = rng.randrange(word.start(), word.end())
            holder[key] = text[:at] + rng.choice("QXZ") + "7" + text[at + 1 :]
            yield copy.deepcopy(record)
        holder[key] = text


def stock_text(record, template):
    try:
        return render_jinja_template([record["messages"]], record.get("tools"), chat_template=template)[0][0]
    except Exception:
        return None


QUICK = {"deepseekv3", "gptoss", "llama3_1", "qwen3"}


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.long) for n in TEMPLATES])
def test_a_changed_text_changes_the_shard_or_is_refused(any_template, tmp_path, name):
    (file := tmp_path / "t.jinja").write_text(template := TEMPLATES[name])
    groups = [[record, *changed_copies(record, random.Random(name))] for record in RECORDS]
    records = [record for group in groups for record in group]
    options = {"chat": True, "chat_template": file, "skip_bad": True, "special": ["<sop>"] * ("<sop>" in template)}
    report = encode(any_template[0].name_or_path, records, out=tmp_path / "out", **options)
    causes = {int(re.search(r"record (\d+)", line)[1]) - 1: line for line in report.skipped}
    shards = iter(Shards(tmp_path / "out"))
    results = (causes.get(at) or next(shards).tolist() for at in range(len(records)))
    for group in groups:
        first, *others = [next(results) for _ in group]
        assert first not in others
        if "leaves out text" in first:  # Then transformers' own rendering must be blind to some change.
            text, *changed = [stock_text(record, template) for record in group]
            assert text in changed, first
