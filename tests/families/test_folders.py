"""A folder means what its readers get from it."""

import json
import shutil

import pytest
import tokenizers
from folders import contents, edit_json, write_files
from references import generated_texts, gpt2_library
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer
from vocabularies import byte_level, wordpiece, write_saved, write_spiece

from tokenbundle import BundleError, Shards, encode, load, pack, show, verify

TEXTS = ["the end", "a  1", *generated_texts(100, [" the"])]
TEMPLATE = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"


def with_configs(folder, **files):
    return write_files(folder, {f"{name}.json": json.dumps(value).encode() for name, value in files.items()})


def packed(source, **options):
    """The report, and the bundle as its readers load it."""
    out = source.with_name(f"{source.name}_bundle")
    return pack(source, out, **options), AutoTokenizer.from_pretrained(out, trust_remote_code=True)


@pytest.fixture
def spiece(sources, tmp_path):
    return write_files(tmp_path / "spiece", {"tokenizer.model": sources["spiece"].read_bytes()})


@pytest.fixture
def gpt2(sources, tmp_path):
    return shutil.copytree(sources["gpt2"], tmp_path / "gpt2")


def with_symbols(file, *symbols):
    model = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())
    for symbol in symbols:
        model.pieces.add(piece=symbol, type=model.SentencePiece.USER_DEFINED)
    return SentencePieceProcessor(model_proto=model.SerializeToString())


DECODER = {"600": {"content": "<plan>", "special": False}, "601": {"content": "<|over|>", "special": True}}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"added_tokens_decoder": DECODER, "eos_token": "<|over|>"}},
        {
            "added_tokens": {"<plan>": 600, "<|over|>": 601},
            "special_tokens_map": {"eos_token": {"content": "<|over|>"}},
        },
    ],
)
def test_the_configs_beside_a_sentencepiece_model_decide_added_tokens_and_markers(files, spiece):
    config = files.get("tokenizer_config", {}) | {"add_bos_token": True, "model_max_length": 99, "mine": [1]}
    write_files(
        with_configs(spiece, **files | {"tokenizer_config": config}), {"chat_template.jinja": TEMPLATE.encode()}
    )
    report, tokenizer = packed(spiece)
    library = with_symbols(spiece / "tokenizer.model", "<plan>", "<|over|>")
    assert report.family == "spiece" and report.left_behind == ()
    assert tokenizer.encode("<plan><|over|>") == [1, 600, 601]
    assert tokenizer.encode("a<plan> b<|over|>c") == [1, *library.encode("a<plan> b<|over|>c")]
    assert (tokenizer.eos_token_id, tokenizer.model_max_length, tokenizer.chat_template) == (601, 99, TEMPLATE)
    assert tokenizer.init_kwargs["mine"] == [1]


@pytest.mark.slow
@pytest.mark.one_line
def test_verify_sees_that_a_bundle_lacks_the_folders_tokens(spiece, bundles):
    with_configs(spiece, tokenizer_config={"added_tokens_decoder": DECODER, "add_bos_token": True})
    failed = {check.name for check in verify(bundles["spiece"], against=spiece).checks if not check.ok}
    assert failed == {"added tokens", "declared ids", "BOS and EOS"}
    report = verify(pack(spiece, spiece.with_name("out")).out, against=spiece)
    assert report.ok and not [finding for finding in report.findings if "after training" in finding.problem]


def test_a_token_added_to_a_sentencepiece_bundle_is_as_a_user_defined_symbol(sources, bundles):
    tokenizer = load(bundles["spiece"])
    tokenizer.add_tokens(["Zorblat"])
    texts = ["Zorblat there", "a Zorblat", "aZorblatb", "Zorblat  Zorblat\n"]
    rows = with_symbols(sources["spiece"], "Zorblat").encode(texts)
    right = [row[text.startswith("Zorblat") :] for text, row in zip(texts, rows, strict=True)]  # No text, no prefix.
    assert tokenizer(texts)["input_ids"] == right and tokenizer.batch_decode(right) == texts


def test_a_user_defined_symbol_as_eos_keeps_the_librarys_ids(tmp_path):
    file = write_spiece(tmp_path, user_defined_symbols=["<|im_end|>"])
    _, tokenizer = packed(file, eos="<|im_end|>")
    assert tokenizer.eos_token_id == 3
    assert tokenizer.encode("hi<|im_end|>\nok") == SentencePieceProcessor(str(file)).encode("hi<|im_end|>\nok")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("sentencepiece.bpe.model", {"tokenizer_class": "XLMRobertaTokenizer"}),  # Its ids are one higher.
        ("spiece.model", {"tokenizer_class": "T5Tokenizer", "extra_ids": 4}),
    ],
)
def test_what_a_sentencepiece_class_implies(name, config, tmp_path):
    own_ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1} if name == "spiece.model" else {}
    options = {"byte_fallback": False, "normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True}
    file = write_spiece(tmp_path / "source", model_type="unigram", **options, **own_ids)
    folder = with_configs(file.rename(file.with_name(name)).parent, tokenizer_config=config)
    (report, ours), theirs = packed(folder), AutoTokenizer.from_pretrained(folder)
    texts = ["the end", "a statement </s> of it", "the <mask> of <extra_id_1> it", "\U00013000"]
    assert report.family == "spiece" and ours.get_vocab() == theirs.get_vocab()
    assert ours(texts[:2])["input_ids"] == theirs(texts[:2])["input_ids"]
    assert ours(*texts[:2])["input_ids"] == theirs(*texts[:2])["input_ids"]
    assert (ours.pad_token_id, ours.unk_token_id in ours.encode(texts[3])) == (theirs.pad_token_id, True)
    assert verify(report.out, against=folder).ok


def test_a_spare_control_piece_that_the_config_renames(tmp_path):
    file = write_spiece(tmp_path / "source", control_symbols=["[control_1]"])
    folder = file.rename(file.with_name("tokenizer.model")).parent
    with_configs(folder, tokenizer_config={"added_tokens_decoder": {"3": {"content": "<|im_start|>", "special": True}}})
    assert packed(folder)[1].encode("<|im_start|>") == [3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"added_tokens": {"<x>": 605}}, "no token has the id 600"),
        ({"added_tokens": {"<x>": 500}}, "the configs beside it give that id to '<x>'"),
        ({"added_tokens": {"<x>": "600"}}, "added_tokens.json: '<x>' needs an id"),
        (
            {"added_tokens": {"<x>": 600}, "tokenizer_config": {"added_tokens_decoder": DECODER}},
            "added_tokens.json gives",
        ),
        ({"tokenizer_config": {"added_tokens_decoder": ["<x>"]}}, "tokenizer_config.json: a setting .* is malformed"),
        ({"tokenizer_config": {"unk_token": {"content": ""}}}, "tokenizer_config.json: its unk_token has no 'content'"),
        ({"special_tokens_map": {"bos_token": {"lstrip": True}}}, "map.json: its bos_token has no 'content'"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(files, message, spiece):
    with pytest.raises(BundleError, match=message):
        packed(with_configs(spiece, **files))


def test_a_bundle_with_a_list_for_its_added_tokens(sources, tmp_path):
    pack(sources["nanochat"], bundle := tmp_path / "bundle")
    with pytest.raises(BundleError, match=r"tokenizer_config.json: a setting .* is malformed"):
        load(with_configs(bundle, tokenizer_config={"added_tokens_decoder": [1]}))


def test_two_bare_files_keep_their_eos(gpt2):
    assert packed(gpt2)[1].encode("the end") == [*gpt2_library(gpt2).encode("the end").ids, 0]


def test_a_prefix_space_in_the_config(gpt2):
    report, tokenizer = packed(with_configs(gpt2, tokenizer_config={"add_prefix_space": True}))
    assert report.family == "stock"
    for each in (tokenizer, AutoTokenizer.from_pretrained(report.out, trust_remote_code=False)):
        assert each.encode("the end") == gpt2_library(gpt2).encode(" the end").ids


def test_added_tokens_in_their_own_file(gpt2):
    report, tokenizer = packed(with_configs(gpt2, added_tokens={"<sep>": 800}))
    a, b = (gpt2_library(gpt2).token_to_id(letter) for letter in "ab")
    assert (report.family, tokenizer.encode("a<sep>b")) == ("stock", [a, 800, b])


@pytest.mark.parametrize(
    "files",
    [
        {"config": {"model_type": "gpt2"}},
        {"tokenizer_config": {"tokenizer_class": "Qwen2Tokenizer"}},  # NFC, and a pattern of its own
        {"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "pad_token": "<pad>"}},
    ],
)
def test_what_the_class_of_two_files_implies(files, gpt2):
    report, ours = packed(with_configs(gpt2, **files))
    theirs = AutoTokenizer.from_pretrained(gpt2)
    assert report.family == "stock" and not [note for note in report.notes if "Warning" in note]
    assert ours(TEXTS)["input_ids"] == theirs(TEXTS)["input_ids"]
    assert (ours.bos_token_id, ours.pad_token_id, len(ours)) == (theirs.bos_token_id, theirs.pad_token_id, len(theirs))


def test_a_tokenizer_json_that_splits_otherwise_than_its_class_decides(gpt2):
    library = gpt2_library(gpt2)
    library.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), library.pre_tokenizer])
    report, tokenizer = packed(write_saved(gpt2, library, tokenizer_class="GPT2Tokenizer"))
    assert report.family == "stock" and report.left_behind == ()
    assert tokenizer(TEXTS)["input_ids"] == [row.ids for row in library.encode_batch(TEXTS)]
    differs = AutoTokenizer.from_pretrained(gpt2)(TEXTS)["input_ids"] != tokenizer(TEXTS)["input_ids"]
    assert any("reads the source in another way" in note for note in report.notes) == differs


def test_cut_off_merges_are_refused_whatever_the_class(gpt2):
    (gpt2 / "merges.txt").write_text("\n".join((gpt2 / "merges.txt").read_text().split("\n")[:100]))
    with pytest.raises(BundleError, match="merges.txt: no merge builds .* cut off"):
        packed(with_configs(gpt2, config={"model_type": "gpt2"}))


def test_settings_and_named_templates_are_carried(tmp_path):
    config = {"eos_token": "<e>", "padding_side": "left", "extra_special_tokens": {"image_token": "<i>"}}
    folder = write_saved(tmp_path / "source", byte_level("<e>", "<i>"), **config)
    write_files(folder, {"chat_template.jinja": TEMPLATE.encode(), "additional_chat_templates/tools.jinja": b"T"})
    report, tokenizer = packed(folder)
    assert tokenizer.chat_template == {"default": TEMPLATE, "tools": "T"} and report.left_behind == ()
    assert (tokenizer.padding_side, tokenizer.image_token_id) == ("left", 1)
    assert tokenizer.apply_chat_template([{"role": "user", "content": ""}], return_dict=False) == [0]


def test_a_folders_code_is_not_run_and_no_file_outside_it_is_read(tmp_path):
    other = write_saved(tmp_path / "other", wordpiece())
    folder = write_saved(tmp_path / "source", byte_level(), tokenizer_file=str(other / "tokenizer.json"))
    assert packed(folder)[0].family == "stock"
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.Mine", None]})
    (folder / "mine.py").write_text("raise SystemExit")
    with pytest.raises(BundleError, match="the class mine.Mine, whose code .* was not run"):
        packed(folder)
    assert packed(folder / "tokenizer.json")[0].family == "stock"


def two_markers_first():
    library = byte_level("<a>", "<b>")
    library.post_processor = processors.TemplateProcessing("<a> <b> $A", special_tokens=[("<a>", 0), ("<b>", 1)])
    return library


def lowercasing():
    library = byte_level()
    library.normalizer = normalizers.Lowercase()
    return library


def unigram():
    library = tokenizers.SentencePieceUnigramTokenizer()
    library.train_from_iterator(TEXTS, 120, show_progress=False, special_tokens=["<unk>"], unk_token="<unk>")
    return tokenizers.Tokenizer.from_str(library.to_str())


@pytest.mark.parametrize("make", [wordpiece, unigram, two_markers_first, lowercasing])
def test_a_tokenizer_json_is_packed_as_it_is(make, tmp_path):
    (library := make()).save(str(file := tmp_path / "tokenizer.json"))
    report = pack(file, tmp_path / "out")
    assert report.family == "stock" and not [name for name in report.files if name.endswith(".py")]
    assert (tmp_path / "out/tokenizer.json").read_bytes() == file.read_bytes()
    right = [row.ids for row in library.encode_batch(TEXTS)]
    assert (
        AutoTokenizer.from_pretrained(tmp_path / "out")(TEXTS)["input_ids"] == load(file)(TEXTS)["input_ids"] == right
    )
    pack(tmp_path / "out", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")

    bare = library.encode("the end", add_special_tokens=False).ids
    assert [token.id for token in show(tmp_path / "out", text="the end").samples[0].tokens] == bare
    (tmp_path / "a.txt").write_text("the end\n\na  1\n")
    encode(tmp_path / "out", tmp_path / "a.txt", out=tmp_path / "shards", lines=True)
    assert [row.tolist() for row in Shards(tmp_path / "shards")] == right[:2]


@pytest.mark.slow
def test_a_stock_folder_keeps_its_class_and_is_verified(tmp_path):
    (folder := tmp_path / "source").mkdir()
    wordpiece().model.save(str(folder))
    with_configs(folder, config={"model_type": "bert"}, tokenizer_config={"do_lower_case": False})
    (report, ours), theirs = packed(folder), AutoTokenizer.from_pretrained(folder)
    assert type(ours) is type(theirs) and ours(TEXTS, TEXTS) == theirs(TEXTS, TEXTS)
    checked = verify(report.out, against=folder)
    assert checked.ok and {"recorded ids", "model card", "added tokens"} <= {check.name for check in checked.checks}
    edit_json(tmp_path / "source_bundle/tokenizer_config.json", do_lower_case=True)
    assert {"file hashes", "recorded ids"} <= {check.name for check in verify(report.out).checks if not check.ok}
