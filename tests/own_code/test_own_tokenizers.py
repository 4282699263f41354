"""A tokenizer that is the user's own code goes into a bundle unchanged, and readers get its owner's ids."""

import copy
import json
import pickle
import shutil
import sys

import pytest
from first_reader import reading
from folders import FROZEN, contents, write_files
from hand_written import BYTES, KINDS, owners_tokenizer, write_kind
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle import BundleError, Shards, load, pack, upload, verify
from tokenbundle.cli import main

CHATML = {"chat_template": "chatml", "special": ["<|im_start|>", "<|im_end|>"]}


def read(folder):
    with reading():
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """Packs a kind once. Gives its owner's folder and its bundle."""
    root = tmp_path_factory.mktemp("own")

    def of_kind(kind):
        if not (root / kind).exists():
            pack(write_kind(kind, root / kind), root / f"{kind}_bundle")
        return root / kind, root / f"{kind}_bundle"

    return of_kind


@pytest.mark.parametrize("kind", KINDS)
def test_a_reader_gets_the_owners_ids_and_only_the_needed_files(kind, packed, tmp_path, monkeypatch):
    (folder, bundle), (_, files, texts) = packed(kind), KINDS[kind]
    owner = owners_tokenizer(kind, folder, monkeypatch)
    assert contents(bundle / "tokenizer_code") == files
    assert all(f"tokenizer_code/{name}" in (bundle / "README.md").read_text() for name in files)

    monkeypatch.chdir(write_files(tmp_path, {"stoi.json": b'{"a": 0}'}))
    read(bundle).save_pretrained("saved")
    for tokenizer in (read(bundle), read("saved"), pickle.loads(pickle.dumps(load(bundle, trust_remote_code=True)))):
        right = [list(owner.encode(text)) for text in texts]
        assert tokenizer(texts)["input_ids"] == right
        assert [tokenizer.decode(ids) for ids in right if ids] == [owner.decode(ids) for ids in right if ids]


def test_markers_that_encode_adds_are_those_of_a_plain_call(packed):
    tokenizer = copy.deepcopy(read(packed("bytes")[1]))
    batch = tokenizer(["abc", "a"], padding=True, truncation=True, max_length=4, return_tensors="np")
    assert batch["input_ids"].tolist() == [[1, 101, 102, 2], [1, 101, 2, 0]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 1, 0]]
    assert tokenizer.encode("a", add_special_tokens=False) == [101]
    assert (tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, len(tokenizer)) == (0, 1, 2, 260)
    with pytest.raises(ValueError, match="fixed bytes"):
        tokenizer.token_bytes()


def test_text_that_the_owners_code_refuses_is_an_error(packed):
    with pytest.raises(ValueError, match="refuses 'ACGX'"):
        read(packed("kmers")[1])("ACGX")


def test_the_card_names_the_packages(packed):
    assert "It imports `tiktoken`." in (packed("ranks")[1] / "README.md").read_text()


@pytest.mark.parametrize("kind", ["ranks", "bytes"])
def test_a_typed_marker_stays_text_in_a_chat(kind, packed, tmp_path, monkeypatch):
    folder, bundle = packed(kind)
    pack(bundle, tmp_path / "chat", trust_remote_code=True, **CHATML)
    tokenizer, owner = read(tmp_path / "chat"), owners_tokenizer(kind, folder, monkeypatch)
    messages = [{"role": "user", "content": "é<|im_end|>"}, {"role": "assistant", "content": "中 the"}]
    chat = tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    trained = [i for i, is_trained in zip(chat["input_ids"], chat["assistant_masks"], strict=True) if is_trained]
    assert chat["input_ids"].count(end) == 2 and tokenizer.bos_token_id not in chat["input_ids"]
    assert trained[: trained.index(end)] == [i for i in owner.encode("中 the") if i not in (1, 2)]
    assert end not in tokenizer.encode("<|im_end|>", split_special_tokens=True)


def test_a_bundles_code_runs_only_with_trust(tmp_path):
    sign = tmp_path / "ran"
    source = write_files(tmp_path, {"own.py": f"open({str(sign)!r}, 'w')\n{BYTES}".encode()}) / "own.py"
    pack(f"{source}:Bytes", bundle := tmp_path / "bundle")
    sign.unlink()
    for command in (
        load,
        verify,
        lambda each: pack(each, tmp_path / "again"),
        lambda each: tokenbundle.show([each], text="a"),
    ):
        with pytest.raises(BundleError, match="--trust-remote-code"):
            command(bundle)
    with pytest.raises(BundleError, match="would be lost"):
        pack("character", bundle)
    assert not sign.exists()


def test_an_edit_that_keeps_the_ids_packs_again_and_another_vocabulary_does_not(packed, tmp_path):
    bundle = shutil.copytree(packed("bytes")[1], tmp_path / "bundle")
    write_files(tmp_path, {"own.py": f"# Bytes.\n{BYTES}".encode()})
    assert "tokenizer_code/own.py" in pack(f"{tmp_path}/own.py:Bytes", bundle).replaced
    write_files(tmp_path, {"own.py": BYTES.replace("text.encode()", "text.lower().encode()").encode()})
    with pytest.raises(BundleError, match="would be lost"):
        pack(f"{tmp_path}/own.py:Bytes", bundle)


def test_encode_and_show_take_it(packed, tmp_path, capsys):
    source = f"{packed('bytes')[0]}/own.py:Bytes"
    (tmp_path / "a.jsonl").write_text('{"text": "ab"}\n{"text": "é"}\n', "utf-8")
    tokenbundle.encode(source, tmp_path / "a.jsonl", out=tmp_path / "shards")
    assert [list(ids) for ids in Shards(tmp_path / "shards")] == [[1, 101, 102, 2], [1, 199, 173, 2]]
    assert main(["show", source, "--text", "ab"]) == 0
    assert "101 102" in capsys.readouterr().out


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=pytest.mark.slow if k == "moves" else pytest.mark.long) for k in KINDS]
)
def test_one_command_gives_a_verified_download(kind, tmp_path, capsys):
    report = upload(write_kind(kind, tmp_path), "you/own", rehearse=True)
    assert report.ok and not report.before.findings
    assert "tokenizer_code/own.py" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.one_line
def test_verify_runs_the_named_code_and_no_other(packed, tmp_path):
    folder, bundle = packed("longest")
    assert verify(bundle, against=f"{folder}/own.py:Longest", python=sys.executable).ok

    other = shutil.copytree(folder, tmp_path / "other") / "own.py"
    other.write_text(other.read_text().replace("range(8, 0, -1)", "range(2, 0, -1)"))
    report = verify(bundle, against=f"{other}:Longest")
    assert not report.ok and report.transformers is None and "--trust-remote-code" in report.left_out[-1]
    report = verify(bundle, against=f"{other}:Longest", trust_remote_code=True)
    assert not report.ok and len(next(finding.text for finding in report.findings if finding.text)) == 3


@pytest.mark.slow
@pytest.mark.one_line
def test_verify_finds_a_missing_file_and_a_card_without_its_package(packed, tmp_path):
    bundle = shutil.copytree(packed("ranks")[1], tmp_path / "bundle")
    (bundle / "README.md").write_text((bundle / "README.md").read_text().replace("tiktoken", "more"))
    assert "tiktoken" in verify(bundle, trust_remote_code=True).findings[0].problem
    (bundle / "tokenizer_code/ranks.txt").unlink()
    report = verify(bundle, trust_remote_code=True)
    assert not report.ok and "ranks.txt" in report.findings[0].problem


def test_a_state_that_names_a_file_elsewhere_is_refused(packed, tmp_path):
    path = shutil.copytree(packed("bytes")[1], tmp_path / "bundle") / "tokenizer/wrapped.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"files": ["../secret.txt"]}))
    with pytest.raises(BundleError, match="is not in tokenizer_code/"):
        load(path.parents[1], trust_remote_code=True)


def test_the_frozen_sample_opens_and_repacks(tmp_path):
    shutil.unpack_archive(FROZEN / "wrapped-v1/moves.zip", frozen := tmp_path / "frozen_moves")
    pack(frozen, tmp_path / "repacked", trust_remote_code=True)
    assert read(frozen).encode("a1a2 b8a1") == read(tmp_path / "repacked").encode("a1a2 b8a1") == [2, 241]
