"""Faults in our own bundles. Except for flipped bits, the manifest's hashes are made to match."""

import base64
import json

import pytest
from planting import edited, finding, match_manifest, rare_words, replace, swap_rare_ids

from tokenbundle import BundleError, pack


def failed(report):
    return {(check.name, check.reader) for check in report.checks if not check.ok}


@pytest.mark.one_line
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("nanochat", "tokenizer/ranks.tiktoken"),
        ("dendro", "dendro_vocab.json"),
        ("spiece", "tokenizer.model"),
        ("curriculum", "merges.txt"),
        ("gpt2", "vocab.json"),
        ("character", "character_vocab.json"),
    ],
)
def test_a_flipped_bit_is_found_and_is_not_packed_again(family, name, copy_of, tmp_path, monkeypatch, verify):
    if family != "spiece":  # The hashes come first, so one case with readers is enough.
        monkeypatch.setattr("tokenbundle.verification.run.check_loading", lambda *_: ([], []))
    bundle = copy_of(family)
    data = bytearray((bundle / name).read_bytes())
    data[len(data) // 2] ^= 1
    (bundle / name).write_bytes(data)
    finding(verify(bundle), f"{name} does not have the hash")
    with pytest.raises(BundleError):
        pack(bundle, tmp_path / "again")


def test_a_checkout_with_windows_line_ends_is_named_as_that(copy_of, verify):
    path = copy_of("character") / "tokenization_character.py"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "autocrlf" in finding(verify(path.parent), "does not have the hash").remedy


@pytest.mark.one_line
@pytest.mark.slow
def test_ids_swapped_in_both_files_show_in_the_digest_and_against_the_source(copy_of, source, encoding, verify):
    bundle = copy_of("nanochat")
    (one, i), (other, j) = rare_words(encoding)
    for token, old, new in ((one, i, j), (other, j, i)):
        spelled = base64.b64encode(token).decode()
        replace(bundle / "tokenizer/ranks.tiktoken", f"\n{spelled} {old}\n", f"\n{spelled} {new}\n")
    swap_rare_ids(bundle / "tokenizer.json", encoding)
    match_manifest(bundle)
    report = verify(bundle, against=source)
    found = finding(report, "ids stand for other tokens")
    assert (found.text, found.expected, found.found) == (one.decode(), [i], [j])
    readers = (None, "with the package hidden", "with the engine", "without trust")
    assert set(zip(["recorded vocabulary"] + ["vocabulary"] * 3, readers, strict=True)) <= failed(report)


@pytest.mark.slow
def test_the_manifest_is_enough_for_faults_in_the_configs(copy_of, encoding, verify):
    bundle, bos = copy_of("nanochat"), encoding.encode_single_token("<|bos|>")
    replace(bundle / "chat_template.jinja", "else '\\n\\n'", "else '\\n'")
    with edited(bundle / "tokenizer_config.json") as config:
        config["add_bos_token"] = False
    with edited(bundle / "config.json") as config:
        config |= {"eos_token_id": bos, "vocab_size": 256}
    match_manifest(bundle)
    report = verify(bundle)
    assert ("file hashes", None) not in failed(report)
    assert "Be brief." in finding(report, "chat ids differ from training").text
    assert finding(report, "BOS is missing").expected == [bos, 97]
    assert finding(report, "lack the end of the assistant's turn").found == [bos]
    finding(report, "more than the 256 embedding rows")
    swap_rare_ids(bundle / "tokenizer.json", encoding)  # Our class runs on that file too.
    match_manifest(bundle)
    assert {("vocabulary", "without trust"), ("vocabulary", "with the engine")} <= set(failed(verify(bundle)))


@pytest.mark.slow
@pytest.mark.one_line
def test_merges_in_another_order_show_in_the_digest(copy_of, verify):
    bundle = copy_of("curriculum")
    *lines, one, other = (bundle / "merges.txt").read_text().splitlines()
    (bundle / "merges.txt").write_text("\n".join([*lines, other, one]))
    match_manifest(bundle)
    assert ("recorded vocabulary", None) in failed(verify(bundle))


@pytest.mark.slow
@pytest.mark.one_line
def test_edited_code_is_a_strangers_code(copy_of, verify):
    bundle = copy_of("character")
    with (bundle / "bundle_base.py").open("a") as file:
        file.write("\nBundleTokenizer.save_pretrained = lambda self, folder: os.mkdir(folder)\n")
    match_manifest(bundle)
    with pytest.raises(BundleError, match=r"bundle_base\.py.*--trust-remote-code"):
        verify(bundle)
    finding(verify(bundle, trust_remote_code=True), "a save does not reload")


@pytest.mark.one_line
def test_a_sibling_is_missing(copy_of, verify):
    bundle = copy_of("character")
    (bundle / "bundle_base.py").unlink()
    match_manifest(bundle)
    finding(verify(bundle), "tokenization_character.py needs bundle_base.py, which the repo lacks")


@pytest.mark.one_line
def test_only_our_own_examples_in_a_card_are_run(copy_of, tmp_path, verify):
    bundle = copy_of("character")
    replace(bundle / "README.md", "print(ids,", f"open({str(tmp_path / 'ran')!r}, 'w')\nprint(ids,")
    report = verify(bundle)
    assert report.ok and not (tmp_path / "ran").exists()
    assert any(part.startswith("The model card") for part in report.left_out)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "tokenizer/encoding.json"])
def test_a_cut_off_file_is_a_finding_that_names_it(name, copy_of, verify):
    bundle = copy_of("nanochat")
    (bundle / name).write_bytes((bundle / name).read_bytes()[:100])
    match_manifest(bundle)
    finding(verify(bundle), name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "format 3 is newer"),
        ({"files": {"../outside": "0"}}, "'files' is missing or malformed"),
        ({"files": {".git/config": "0"}}, "'files' is missing or malformed"),
        ({"probes": [{"text": "a", "ids": [1.5]}]}, "'probes' is missing or malformed"),
        ({"chats": [{"messages": [3], "ids": [1], "mask": [0]}]}, "'chats' is missing or malformed"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_refused(change, message, copy_of, verify):
    path = copy_of("character") / "tokenbundle.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(BundleError, match=message):
        verify(path.parent)


@pytest.mark.slow
@pytest.mark.one_line
def test_a_part_that_the_bundles_code_refuses_is_still_named(copy_of, sources, verify):
    with edited((bundle := copy_of("merges")) / "tokenizer.json") as stock:
        stock["normalizer"] = {"type": "Lowercase"}
    match_manifest(bundle)
    found = finding(verify(bundle, against=sources["merges"]), "(Lowercase, not none)")
    assert found.part == "normaliser" and found.text.isupper()
