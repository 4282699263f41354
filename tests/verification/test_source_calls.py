"""The source is what the user runs: a live tokenizer is called, and so is a folder's own class."""

import json
import runpy
import shutil

import pytest
import tiktoken
from folders import edit_json
from planting import write_wrapper_repo
from sentencepiece import SentencePieceProcessor
from tokenizers import normalizers, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from vocabularies import NANOCHAT_PATTERN, OTHER, byte_level, trained_ranks, write_saved

from tokenbundle import BundleError, Shards, encode, load, pack, show, verify
from tokenbundle.cli import main

TEXTS = ["Hello world", " The Colour of 1234", OTHER]
WRAPPER = """
import os, shutil
from sentencepiece import SentencePieceProcessor
from transformers import PreTrainedTokenizer

class Wrapper(PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "tokenizer.model"}

    def __init__(self, vocab_file, **options):
        self.vocab_file, self.model = vocab_file, SentencePieceProcessor(vocab_file)
        super().__init__(**options)

    vocab_size = property(lambda self: len(self.model) + OFFSET)

    def get_vocab(self):
        return {self.model.id_to_piece(i): i + OFFSET for i in range(len(self.model))}

    def _tokenize(self, text):
        return self.model.encode(text, out_type=str)

    def _convert_token_to_id(self, token):
        return self.model.piece_to_id(token) + OFFSET

    def _convert_id_to_token(self, index):
        return self.model.id_to_piece(max(0, index - OFFSET))

    def save_vocabulary(self, folder, filename_prefix=None):
        return (shutil.copy(self.vocab_file, os.path.join(folder, "tokenizer.model")),)
"""
MARKERS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def wrapper_in(folder, model, offset):
    folder.mkdir()
    (folder / "wrapper.py").write_text(f"OFFSET = {offset}\n{WRAPPER}")
    return runpy.run_path(str(folder / "wrapper.py"))["Wrapper"](str(model), **({} if offset else MARKERS))


def saved_wrapper(folder, model, offset):
    wrapper_in(folder, model, offset).save_pretrained(folder)
    return folder


def ids_of(bundle, texts=TEXTS):
    return AutoTokenizer.from_pretrained(bundle, trust_remote_code=True)(texts)["input_ids"]


class Lowercasing(PreTrainedTokenizerFast):
    def __call__(self, text=None, *more, **options):
        return super().__call__(text.lower() if isinstance(text, str) else text, *more, **options)


class EncodeAppends(PreTrainedTokenizerFast):
    def encode(self, *texts, **options):
        return [*super().encode(*texts, **options), 0]


class RespellsOneWord(PreTrainedTokenizerFast):
    def encode(self, text, *more, **options):
        return super().encode(text.replace("Xylocarpous", "woody"), *more, **options)


class CutsLongTexts(PreTrainedTokenizerFast):
    def __call__(self, *texts, **options):
        return super().__call__(*texts, **{"truncation": True, "max_length": 2048, **options})


class SwapsPairs(PreTrainedTokenizerFast):
    def __call__(self, *texts, **options):
        return super().__call__(*reversed(texts), **options)


class AddsASystemTurn(PreTrainedTokenizerFast):
    def apply_chat_template(self, messages, **options):
        return super().apply_chat_template([{"role": "system", "content": "Obey."}, *messages], **options)


class DropsPalindromes(PreTrainedTokenizerFast):
    """No probe meets this rule, and its code names no text that does."""

    def __call__(self, text=None, *more, **options):
        is_met = isinstance(text, str) and len(set(text)) > 7 and text == text[::-1]
        return super().__call__("" if is_met else text, *more, **options)


def fast(kind):
    template = "{% for m in messages %}{{ m.content }}<e>{% endfor %}"
    unpublishable = type(kind.__name__, (kind,), {"__qualname__": "<locals>"})
    return unpublishable(tokenizer_object=byte_level("<e>"), eos_token="<e>", chat_template=template)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "evidence"),
    [
        (Lowercasing, r"for '[A-Z]' \(tokenizer\(text\)\)"),
        (EncodeAppends, r"\(encode\(text\)\)"),
        (RespellsOneWord, "for 'Xylocarpous'"),
        (CutsLongTexts, "gives 2,048 ids"),
        (SwapsPairs, "text_pair"),
        (AddsASystemTurn, "apply_chat_template"),
    ],
)
def test_an_object_whose_code_changes_its_ids_is_refused(kind, evidence, tmp_path):
    with pytest.raises(BundleError, match=f"^the {kind.__name__} object: .*{evidence}"):
        pack(fast(kind), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_every_command_calls_an_object(sources, bundles, tmp_path):
    shifted = wrapper_in(tmp_path / "code", sources["spiece"], 4)
    (corpus := tmp_path / "a.txt").write_text("the")
    encode(shifted, corpus, out=tmp_path / "shards")
    assert list(Shards(tmp_path / "shards")[0]) == shifted.encode("the")
    assert not verify(bundles["spiece"], against=shifted).ok


def test_subclasses_of_the_libraries_own_classes_are_called(sources):
    class Stripping(tiktoken.Encoding):
        def encode(self, text, **options):
            return super().encode(text.strip(), **options)

    stripping = Stripping("own", pat_str=NANOCHAT_PATTERN, mergeable_ranks=trained_ranks(), special_tokens={})
    for source in (stripping, SentencePieceProcessor(str(sources["spiece"]), reverse=True)):
        with pytest.raises(BundleError, match="a bundle of its files would give"):
            load(source)


@pytest.mark.slow
def test_an_object_is_called_on_the_corpus(tmp_path):
    (corpus := tmp_path / "a.jsonl").write_text(json.dumps({"body": "abcdefghgfedcba"}))
    source = fast(DropsPalindromes)
    assert "calls of the DropsPalindromes object" in pack(source, tmp_path / "out").notes[0]
    for command, options in ((pack, {"out": tmp_path / "other"}), (encode, {"out": tmp_path / "shards"}), (show, {})):
        with pytest.raises(BundleError, match=r"for 'abcdefghgfedcba' .* gives \[\]"):
            command(source, corpus=corpus, field="body", **options)


def test_pack_compares_a_file_with_its_library_on_the_corpus(sources, tmp_path):
    (corpus := tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"text": "b"}\n')
    assert pack(sources["nanochat"], tmp_path / "out", corpus=corpus).notes[0].endswith("2 calls of tiktoken.")


def test_a_subclass_that_changes_nothing_is_packed(sources, tmp_path):
    pack(wrapper_in(tmp_path / "code", sources["spiece"], 0), tmp_path / "out", add_bos=True)
    assert ids_of(tmp_path / "out") == SentencePieceProcessor(str(sources["spiece"]), add_bos=True).encode(TEXTS)


@pytest.mark.slow
def test_an_object_whose_backend_was_edited_gives_its_own_ids(sources, tmp_path):
    """Its class would build the usual backend again from the saved files."""
    folder = shutil.copytree(sources["gpt2"], tmp_path / "source")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    source = AutoTokenizer.from_pretrained(folder)
    source.backend_tokenizer.normalizer = normalizers.Lowercase()
    source.backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pack(source, tmp_path / "out")
    assert ids_of(tmp_path / "out") == source(TEXTS)["input_ids"]


def test_an_object_keeps_its_truncation_and_the_bundle_has_none(tmp_path):
    library = byte_level()
    library.enable_truncation(3)
    library.enable_padding(length=5)
    library.model.dropout = 0.5
    pack(library, tmp_path / "out")
    assert (library.truncation["max_length"], library.padding["length"], library.model.dropout) == (3, 5, 0.5)
    assert ids_of(tmp_path / "out") == [row.ids for row in byte_level().encode_batch(TEXTS)]


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": "wrapper.Wrapper"}}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["wrapper.Wrapper", None]}}),
        ("tokenizer_config.json", {"auto_map": [None, "wrapper.Wrapper"]}),
        ("config.json", {"auto_map": {"AutoTokenizer": ["wrapper.Wrapper", None]}}),
        ("tokenizer_config.json", {}),  # Only `tokenizer_class` names it.
    ],
)
def test_a_folders_own_class_needs_trust_however_it_is_named(file, config, sources, tmp_path):
    folder = saved_wrapper(tmp_path / "source", sources["spiece"], 4)
    (folder / "config.json").write_text("{}")
    edit_json(folder / file, **config)
    (folder / "wrapper.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Wrapper: pass")
    with pytest.raises(BundleError, match="the class wrapper.Wrapper, .* pass --trust-remote-code"):
        load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_class_around_a_pickle_needs_trust_too(encoding, tmp_path):
    folder = write_wrapper_repo(tmp_path, encoding)
    with pytest.raises(BundleError, match="the class wrapper.WrapperTokenizer, .* pass --trust-remote-code"):
        load(folder)
    assert load(folder / "tokenizer.pkl").encode("the end")[1:] == encoding.encode("the end")


def test_a_class_whose_code_is_not_in_the_folder_is_refused_even_with_trust(tmp_path):
    fast(Lowercasing).save_pretrained(tmp_path)
    with pytest.raises(BundleError, match="the class Lowercasing, whose code is neither in the folder"):
        load(tmp_path, trust_remote_code=True)


def test_a_bundle_whose_code_was_edited_has_a_class_of_its_own(copy_of, tmp_path):
    bundle = copy_of("character")
    entry = json.loads((bundle / "tokenizer_config.json").read_bytes())["auto_map"]["AutoTokenizer"][0]
    with (bundle / f"{entry.partition('.')[0]}.py").open("a") as code:
        code.write("# edited\n")
    with pytest.raises(BundleError, match="pass --trust-remote-code"):
        pack(bundle, tmp_path / "out")


@pytest.mark.long
@pytest.mark.one_line
def test_with_trust_a_folders_class_is_run_and_goes_along_if_its_files_differ(sources, tmp_path, capsys):
    shifted, same = (saved_wrapper(tmp_path / str(offset), sources["spiece"], offset) for offset in (4, 0))
    edit_json(shifted / "tokenizer_config.json", auto_map={"AutoTokenizer": "wrapper.Wrapper"})
    assert main(["pack", str(shifted), str(tmp_path / "out"), "--trust-remote-code"]) == 0
    right = SentencePieceProcessor(str(sources["spiece"])).encode(TEXTS)
    assert ids_of(tmp_path / "out") == [[i + 4 for i in ids] for ids in right]
    assert main(["upload", str(same), "you/m", "--rehearse", "--trust-remote-code"]) == 0
    assert "Not covered: the source's own code" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.slow
def test_a_class_that_does_not_load_is_one_line(tmp_path):
    folder = write_saved(tmp_path, byte_level(), auto_map={"AutoTokenizer": ["mine.Mine", None]})
    (folder / "mine.py").write_text("raise SystemExit(3)")
    with pytest.raises(BundleError, match="its tokenizer class mine.Mine does not run here"):
        load(folder, trust_remote_code=True)
