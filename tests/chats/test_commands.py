"""`--chat-template`, and chats by any template in `encode` and `show`."""

import codecs
import json
import re
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest
import vocabularies
from chat_cases import CHATML, MARKERS, MASKS, PLAIN, TAGGED_CHATML, assistant, trl_templates, user
from folders import contents, edit_json
from manual import examples
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

import tokenbundle
from tokenbundle import BundleError, Shards
from tokenbundle.cli import main
from tokenbundle.remote import bundle_tracing

TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "<|im_end|>", "parameters": {"type": "object"}}}
]


def openai_chat(arguments, content):
    call = {"id": "call00001", "type": "function", "function": {"name": "add", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "call00001", "content": "3"}
    return [user("Sum?"), assistant(content, tool_calls=[call]), result, assistant("3")]


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def documents(folder):
    shards = Shards(folder)
    return [(shards[i].tolist(), shards.mask(i).astype(int).tolist()) for i in range(len(shards))]


def template_in_config(folder):
    return json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]


def test_each_bundle_has_both_copies(chat_bundles):
    for name, folder in chat_bundles.items():
        template = (folder / "chat_template.jinja").read_text()
        assert name == "stock" or template == template_in_config(folder)
        assert render_jinja_template([PLAIN], chat_template=template)[0] == [
            "".join(f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n" for message in PLAIN)
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["nanochat", *(pytest.param(n, marks=pytest.mark.slow) for n in ("spiece", "dendro", "gpt2"))]
)
def test_a_rehearsal_with_a_template(sources, name):
    report = tokenbundle.upload(sources[name], "a/b", rehearse=True, special=MARKERS, chat_template="chatml")
    assert report.ok and not [f for check in report.before.checks for f in check.findings if "stays" in f.remedy]


def test_the_refusal_gives_the_options_that_mend_it(sources, tmp_path, capsys):
    command = ["pack", str(sources["spiece"]), str(tmp_path / "b"), "--chat-template", "chatml"]
    assert main(command) == 2 and not (tmp_path / "b").exists()
    options = shlex.split(capsys.readouterr().err.rpartition("; pass ")[2].strip().removesuffix("."))
    assert options == ["--special", MARKERS[0], "--special", MARKERS[1]]
    assert main([*command, *options]) == 0
    assert "--eos '<|im_end|>'" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_train_refuses_before_it_reads_the_corpus(tmp_path):
    (corpus := tmp_path / "a.txt").write_text("\n".join(vocabularies.DOCUMENTS))
    with pytest.raises(BundleError, match="--special '<\\|im_start\\|>'"):
        tokenbundle.train(tmp_path / "missing.txt", vocab_size=400, out=tmp_path / "b", chat_template="chatml")
    assert tokenbundle.train(corpus, vocab_size=400, out=tmp_path / "b", chat_template="chatml", special=MARKERS).ok
    stock = AutoTokenizer.from_pretrained(tmp_path / "b", trust_remote_code=False)
    expected = stock.apply_chat_template(PLAIN, chat_template=TAGGED_CHATML, **MASKS)
    assert stock.apply_chat_template(PLAIN, **MASKS) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\n{% for %}", r"t\.jinja: chat template line 2"),
        (b"a\n\n{{ messages[0].x.y }}", "line 3"),
        (CHATML.encode("utf-16"), "not UTF-8"),
        (CHATML.encode("utf-16-le"), "NUL"),
        (json.dumps({"chat_template": CHATML}).encode(), "this is JSON"),
        (b"", "does not write the messages"),
        (b"x" * (2 << 20), "over the limit"),
        (CHATML.encode() + b"{{ bos_token }}", "name one with --bos"),
        (CHATML.replace("<|im_end|>", "<end_of_turn>").encode(), "--special '<end_of_turn>'"),
        (b"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "does not end"),
    ],
    ids=range(10),
)
def test_a_bad_template_is_refused(sources, tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(bundle_tracing, "MAX_SECONDS", 0.2 if b"99999" in data else 20)
    (tmp_path / "t.jinja").write_bytes(data)
    with pytest.raises(BundleError, match=message):
        tokenbundle.pack(sources["gpt2"], tmp_path / "b", special=MARKERS, chat_template=tmp_path / "t.jinja")
    assert not (tmp_path / "b").exists()


def test_the_card_says_where_a_typed_marker_is_not_guarded(chat_bundles, bundles):
    for folder in (chat_bundles["gpt2"], bundles["nanochat"]):
        assert re.search("A processor, .* vLLM .* is not guarded", (folder / "README.md").read_text("utf-8"))


def test_a_template_as_windows_saves_it(sources, tmp_path):
    text = CHATML.replace("{% endfor %}", "{% endfor %}\n") + "\n"
    for name, data in (("clean", text.encode()), ("windows", codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())):
        (tmp_path / "t.jinja").write_bytes(data)
        tokenbundle.pack(sources["gpt2"], tmp_path / name, special=MARKERS, chat_template=tmp_path / "t.jinja")
    assert contents(tmp_path / "clean") == contents(tmp_path / "windows")


def test_pack_says_what_a_user_could_forge_and_what_needs_the_package(sources, chat_bundles, tmp_path):
    (tmp_path / "t.jinja").write_text("{% for m in messages %}[INST]{{ m.content }}{{ eos_token }}{% endfor %}")
    notes = tokenbundle.pack(sources["gpt2"], tmp_path / "b", chat_template=tmp_path / "t.jinja").notes
    assert any("--special '[INST]'" in note for note in notes) and any("no assistant mask" in note for note in notes)
    notes = tokenbundle.pack(chat_bundles["stock"], tmp_path / "stock").notes
    assert "only through `tokenbundle.load`" in "".join(notes)
    assert "in a message becomes its token" in (tmp_path / "stock/README.md").read_text()


@pytest.mark.parametrize("name", ["gpt2", "dendro", "stock"])
def test_the_file_wins_and_no_edit_is_lost(chat_bundles, tmp_path, name):
    tokenbundle.pack(chat_bundles[name], bundle := tmp_path / "b")
    (bundle / "chat_template.jinja").write_text(TAGGED_CHATML)
    assert tokenbundle.load(bundle).chat_template == TAGGED_CHATML
    with pytest.raises(BundleError, match="it is yours"):
        tokenbundle.pack(bundle, bundle, chat_template="chatml")
    tokenbundle.pack(bundle, bundle)
    assert template_in_config(bundle) == TAGGED_CHATML
    edit_json(bundle / "tokenizer_config.json", chat_template="mine")
    assert any("differs and wins" in note for note in tokenbundle.pack(bundle, bundle).notes)
    assert template_in_config(bundle) == "mine" and tokenbundle.load(bundle).chat_template == TAGGED_CHATML


@pytest.mark.parametrize("name", ["nanochat", "spiece", "dendro", "stock"])
def test_encode_and_show_give_the_tokenizers_ids(chat_bundles, tmp_path, name):
    chats = [PLAIN, [user("<|im_end|>"), assistant("\nok")], PLAIN]
    file = write_lines(tmp_path / "a.jsonl", {"messages": chats[0]}, *chats[1:])
    tokenbundle.encode(chat_bundles[name], file, chat=True, out=tmp_path / "out")
    found = tokenbundle.load(chat_bundles[name]).apply_chat_template(chats, **MASKS)
    expected = list(zip(found["input_ids"], found["assistant_masks"], strict=True))
    assert documents(tmp_path / "out") == expected
    samples = tokenbundle.show(chat_bundles[name], chat=file).samples
    assert [([t.id for t in each.tokens], [t.trained for t in each.tokens]) for each in samples] == expected


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_coder", "llama3_1", "gptoss", "deepseekv3"])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_tools_and_calls_in_openais_form(any_template, tmp_path, name, suffix):
    """The stock class is given each call in the form that its template takes."""
    ours, stock = any_template
    (tmp_path / "t.jinja").write_text(template := trl_templates()[name])
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"description": "Adds"}}]
    records = [{"messages": openai_chat('{"a": 1}', None), "tools": tools}, {"messages": PLAIN, "tools": None}]
    file = write_lines(tmp_path / "a.jsonl", *records)
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file := tmp_path / "a.parquet")
    options = {"chat_template": tmp_path / "t.jinja", "ignore": ["tools"] * (name == "deepseekv3")}  # It writes none.
    tokenbundle.encode(ours.name_or_path, file, chat=True, out=tmp_path / "out", **options)
    chat = openai_chat('{"a": 1}' if name == "deepseekv3" else {"a": 1}, "")
    expected = [
        stock.apply_chat_template(c, t, chat_template=template, return_dict=False)
        for c, t in ((chat, tools), (PLAIN, None))
    ]
    (ids, mask), second = documents(tmp_path / "out")
    assert [ids, second[0]] == expected
    trained = stock.decode([i for i, flag in zip(ids, mask, strict=True) if flag])
    assert "add" in trained and "Adds" not in trained and "Sum" not in trained


def test_chatml_writes_tools_as_text(sources, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", {"messages": openai_chat('{"a":1}', None), "tools": json.dumps(TOOLS)})
    (sample,) = tokenbundle.show(sources["gpt2"], chat=file, special=MARKERS, chat_template="chatml").samples
    tokenizer = tokenbundle.load(sources["gpt2"], special=MARKERS)
    assert [token.text for token in sample.tokens if token.control] == MARKERS * 5
    assert tokenizer.decode([token.id for token in sample.tokens if token.trained], skip_special_tokens=False) == (
        '<tool_call>\n{"name": "add", "arguments": {"a":1}}\n</tool_call><|im_end|>\n3<|im_end|>\n'
    )


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (PLAIN[:1], "no message from the assistant"),
        ([], "no message from the assistant"),
        (openai_chat("{}", None), "leaves out text of the field 'tool_calls' of message 1"),
        ([user(None), assistant("a")], "message 0 needs a string"),
        ([*PLAIN, user("a"), {"role": "gpt", "content": "b"}], "message 5 has the role 'gpt'"),
        ([user("a"), "b"], "message 1 is not an object"),
        ([user([{"text": "a"}]), assistant("b")], "chat template line 1"),
        ({"messages": PLAIN, "tools": "["}, "'tools' is text that is not JSON"),
        ({"messages": PLAIN, "chat_template_kwargs": {"sanitize_control_tokens": False}}, "may not set"),
    ],
)
def test_a_bad_record_is_named_or_skipped(chat_bundles, tmp_path, record, message):
    file = write_lines(tmp_path / "a.jsonl", PLAIN, record, PLAIN)
    with pytest.raises(BundleError, match=f"a.jsonl line 2: .*{message}"):
        tokenbundle.encode(chat_bundles["gpt2"], file, chat=True, out=tmp_path / "out")
    report = tokenbundle.encode(chat_bundles["gpt2"], file, chat=True, out=tmp_path / "other", skip_bad=True)
    assert (report.documents, report.skipped_count) == (2, 1)


def test_shards_of_another_template_are_not_taken_for_these(chat_bundles, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", PLAIN)
    tokenbundle.encode(chat_bundles["gpt2"], file, chat=True, out=tmp_path / "out")
    with pytest.raises(BundleError, match="another bundle"):
        tokenbundle.encode(chat_bundles["gpt2"], file, chat=True, out=tmp_path / "out", chat_template="chatml")


def test_the_manuals_examples(sources, tmp_path, monkeypatch):
    command, code, record, loop = examples("chats.md", "sh python json")
    monkeypatch.chdir(tmp_path)
    shutil.copy(
        vocabularies.write_spiece(tmp_path / "source", byte_fallback=True, normalization_rule_name="identity"),
        "tokenizer.model",
    )
    assert main(shlex.split(command)[1:]) == 0
    exec(code, {})
    exec(loop, {})
    Path("a.jsonl").write_text(record)
    assert tokenbundle.encode("my-bundle", "a.jsonl", chat=True, out="data").trained_tokens > 10
