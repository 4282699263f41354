"""Chat templates: against nanochat's format, against the source's template, and by themselves."""

import json
import re
import shutil

import pytest
from originals import trl_template
from planting import edited, faults, finding, match_manifest, replace
from transformers import AutoTokenizer

from tokenbundle import pack

pytestmark = pytest.mark.one_line
PROMPT = "{% if add_generation_prompt %}<|assistant_start|>{% endif %}"
SIMPLE = (
    "{% for m in messages %}{{ '<|user_start|>' + m.role + '\n' + m.content + '<|assistant_end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|user_start|>assistant\n' }}{% endif %}"
)


def with_template(repo, template):
    (repo / "chat_template.jinja").write_text(template, "utf-8")
    return repo


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words", "part_of_the_chat"),
    [
        (PROMPT, PROMPT.replace("prompt", "prompt and messages | length < 3"), "prompt differs", '"assistant"'),
        ("{{ m.content }}<", "{{ m.content | replace('\n\n', '\n') }}<", "chat ids differ", r"\n\n"),
        ("<|output_start|>{{ p.text }}", "<|output_start|>{{ p.text | trim }}", "chat ids differ", "python_output"),
        ("{{ m.content }}<", "{{ m.content | replace('zqj', '') }}<", "chat ids differ", "zqj"),
        ("in messages %}", "in messages[:40] %}", "chat ids differ", "say 39"),
    ],
    ids=["a prompt on the first turn only", "blank lines", "tool output", "its own word", "its own number"],
)
def test_a_fault_against_nanochats_format(old, new, words, part_of_the_chat, stock_repo, source, verify):
    right = AutoTokenizer.from_pretrained(stock_repo)
    replace(stock_repo / "chat_template.jinja", old, new)
    found = finding(verify(stock_repo, against=source), words)
    assert found.part == "template" and part_of_the_chat in found.text
    options = {"add_generation_prompt": "prompt" in words, "return_dict": False}
    assert found.expected == right.apply_chat_template(json.loads(found.text), **options)
    assert found.found == AutoTokenizer.from_pretrained(stock_repo).apply_chat_template(
        json.loads(found.text), **options
    )


@pytest.mark.slow
def test_a_bundle_with_a_comment_in_its_template_is_sound(copy_of, source, verify):
    bundle = copy_of("nanochat")
    replace(bundle / "chat_template.jinja", "{{- '<|bos|>' -}}", "{#- Always first. -#}{{- '<|bos|>' -}}")
    match_manifest(bundle)
    assert verify(bundle, against=source).ok


@pytest.mark.slow
def test_a_bundles_manifest_holds_its_template_to_that_format(copy_of, verify):
    bundle = copy_of("nanochat")
    replace(
        bundle / "chat_template.jinja", "'<|output_start|>' + part['text']", "'<|output_start|>' + part['text'] | trim"
    )
    match_manifest(bundle)
    assert "python_output" in finding(verify(bundle), "chat ids differ from training").text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("if add_generation_prompt", "if true", "always opens an assistant turn"),
        (
            "if add_generation_prompt",
            "if add_generation_prompt and messages | length < 3",
            "no generation prompt after message 2",
        ),
        ("<|assistant_end|>", "<|im_end|>", "markers are not tokens: <|im_end|>; no id ends a turn"),
        ("<|user_start|>assistant", "<|user_strat|>assistant", "markers are not tokens: <|user_strat|>"),
        ("+ m.content", "+ (m.content if m.role != 'user' else '')", "drops the user's message"),
    ],
)
def test_a_fault_that_needs_no_source(old, new, words, stock_repo, verify):
    report = verify(with_template(stock_repo, SIMPLE.replace(old, new)))
    assert (
        [each for each in faults(report) if words in each.problem and each.part == "template"] == faults(report) != []
    )
    assert any("generation stops" in line for line in report.left_out) == ("im_end" in new)


@pytest.mark.slow
def test_a_template_that_rewrites_earlier_turns_gets_a_warning(stock_repo, verify):
    assert not [each for each in verify(with_template(stock_repo, SIMPLE)).findings if each.part == "template"]
    report = verify(
        with_template(stock_repo, SIMPLE.replace("m.content", "('last: ' if loop.last else '') + m.content"))
    )
    assert report.ok and finding(report, "not prefix-preserving", warning=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [None, *(pytest.param(name, marks=pytest.mark.slow) for name in ("nanochat", "merges"))]
)
def test_a_template_that_loops_for_ever(family, stock_repo, copy_of, verify, monkeypatch):
    monkeypatch.setattr("tokenbundle.verification.reader.CHAT_SECONDS", 1)
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% for c in range(99999) %}" + "{% endfor %}" * 3
    repo = with_template(copy_of(family) if family else stock_repo, loops + SIMPLE)
    (repo / "tokenbundle.json").unlink(missing_ok=True)
    (found,) = {(each.part, each.problem) for each in faults(verify(repo))}
    assert found == ("template", "the chat template does not finish within the limit of 1 s")


def test_a_template_that_takes_only_parts_is_no_fault(stock_repo, verify):
    report = verify(with_template(stock_repo, SIMPLE.replace("m.content", "m.content[0].text")))
    assert report.ok and finding(report, "only as a list of parts", warning=True)


@pytest.mark.long
def test_a_template_that_was_given_at_packing_is_recorded(source, tmp_path, verify):
    (tmp_path / "own.jinja").write_text(SIMPLE)
    pack(source, bundle := tmp_path / "bundle", chat_template=tmp_path / "own.jinja")
    assert verify(bundle, against=source).ok
    replace(bundle / "chat_template.jinja", "m.content", "m.content | trim")
    match_manifest(bundle)
    for against in (source, None):
        assert finding(verify(bundle, against=against), "differs from the source's").part == "template"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "evidence"),
    [
        ("m.content", "m.content[:3000]", "word"),
        ("m.content", "m.content.split('</think>')[-1]", "</think>"),
        ("m.role", "(m.name or m.role)", '"name"'),
        ("{% endfor %}", "{% endfor %}{% if tools %}!{% endif %}", '"tools"'),
        ("{% endfor %}", "{% endfor %}{% if hurry %}!{% endif %}", '"hurry"'),
        ("m.role +", "m.role.replace('tool', 'user') +", '"tool"'),
    ],
)
def test_a_difference_from_the_sources_template(old, new, evidence, stock_repo, tmp_path, verify):
    source = shutil.copytree(with_template(stock_repo, SIMPLE), tmp_path / "source")
    (found,) = faults(verify(with_template(stock_repo, SIMPLE.replace(old, new)), against=source))
    assert found.part == "template" and (evidence in found.text or len(found.text) > 3000)
    case = json.loads(found.text)
    case = {"messages": case} if isinstance(case, list) else case
    for folder, ids in ((source, found.expected), (stock_repo, found.found)):
        options = {key: value for key, value in case.items() if key != "messages"}
        assert (
            AutoTokenizer.from_pretrained(folder).apply_chat_template(case["messages"], **options)["input_ids"] == ids
        )


@pytest.mark.slow
def test_a_reformatted_template_is_no_fault(stock_repo, tmp_path, verify):
    source = shutil.copytree(with_template(stock_repo, SIMPLE), tmp_path / "source")
    twin = """\
{#- One turn after another. -#}
{%- macro turn(role) %}<|user_start|>{{ role ~ "\\n" }}{% endmacro %}
{%- for message in messages %}
    {%- set content = message["content"] %}
    {{- turn(message["role"]) }}{{ content }}
    {{- "<|assistant_end|>" }}
{%- endfor %}
{{- turn("assistant") if add_generation_prompt else "" -}}
"""
    report = verify(with_template(stock_repo, twin), against=source)
    assert report.ok and re.search(
        r"the template of the repo, against the source, on [\d,]{4,} chats", report.sampled[0]
    )
    assert not any("template" in line for line in report.proved)


@pytest.mark.trl
@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5", "qwen3", "gemma3", "mistral", "phi3", "deepseekv3", "gptoss"])
def test_a_public_template_has_no_fault_and_equals_its_reindented_twin(name, stock_repo, tmp_path, verify):
    template = trl_template(name)
    markers = {"<eos>", *re.findall(r"<\|[\w]+\|>|<｜[^｜]+｜>|<\w+_of_turn>", template)}
    with edited(stock_repo / "tokenizer.json") as stock:
        last = stock["added_tokens"][-1]
        stock["added_tokens"] += [
            last | {"id": last["id"] + n, "content": each} for n, each in enumerate(sorted(markers), 1)
        ]
    with edited(stock_repo / "tokenizer_config.json") as config:
        config["eos_token"] = "<eos>"
    source = shutil.copytree(with_template(stock_repo, template), tmp_path / "source")
    twin = "{#- A comment. -#}" + re.sub(r"(\{[{%]-)", r"\n  \1 ", template)
    assert not faults(verify(with_template(stock_repo, twin), against=source))
