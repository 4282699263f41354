"""Each public method and attribute of the installed stock class, tried on each of our fast classes."""

import contextlib
import inspect
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
import torch
import transformers
from first_reader import reading
from transformers import AddedToken, AutoTokenizer

import tokenbundle

FAST = ["nanochat", "dendro", "gpt2", "ranks", "merges"]
TEXT, IDS = "Hello, wörld 123", [70, 71, 72, 73]
TEMPLATE = (
    "{% for m in messages %}{% set text = m.content if m.content is string else m.content[0].text %}"
    "{% if m.role == 'assistant' %}{% generation %}{{ text + eos_token }}{% endgeneration %}"
    "{% else %}{{ text }}:{% endif %}{% endfor %}"
)
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]
RESPONSE = {"defaults": {"role": "assistant"}, "start_anchor": ":", "fields": {"content": {"content": "text"}}}

# A method that is not listed here is called with no argument. Ours must then fail as the stock one does.
ARGUMENTS = {
    "add_special_tokens": ({"mask_token": "<new mask>"},),
    "add_tokens": (["zqz", AddedToken("<x>", lstrip=True)],),
    "apply_chat_template": (CHAT, None, None, TEMPLATE),
    "batch_decode": ([IDS, IDS[:1]],),
    "batch_encode_plus": ([TEXT, "a"],),
    "clean_up_tokenization": ("a , b",),
    "convert_added_tokens": ({"a": 1},),
    "convert_ids_to_tokens": (IDS,),
    "convert_tokens_to_ids": (["a", "b"],),
    "convert_tokens_to_string": (["<0x61>"],),
    "decode": (IDS,),
    "encode": (TEXT,),
    "encode_plus": (TEXT,),
    "get_chat_template": (TEMPLATE,),
    "get_special_tokens_mask": (IDS, None, True),
    "pad": ({"input_ids": [IDS, IDS[:1]]},),
    "parse_response": ("Ho", RESPONSE),
    "truncate_sequences": (IDS, None, 2),
    "tokenize": (TEXT,),
    "build_inputs_with_special_tokens": (IDS,),
    "create_token_type_ids_from_sequences": (IDS,),
    "prepare_for_model": (IDS,),
    "set_truncation_and_padding": (
        transformers.utils.PaddingStrategy.DO_NOT_PAD,
        transformers.tokenization_utils_base.TruncationStrategy.DO_NOT_TRUNCATE,
        *(9, 0, None, None),
    ),
}
DIFFERENCES = {
    "vocab_size": "ours counts the control tokens that the model was trained with",
    "vocab_files_names": "each family has files of its own",
    "can_save_slow_tokenizer": "it follows from those files",
    "init_kwargs": "ours has no path of a file",
    "vocab_file": "ours keeps the bytes of its files, so it can be saved after they are gone",
    "add_bos_token": "ours says what a call does. On transformers 5 the stock class does not read it from the config",
    "add_eos_token": "the same",
    "build_inputs_with_special_tokens": "ours adds the markers that a call adds. The stock class of 4 adds none",
    "create_token_type_ids_from_sequences": "the same",
    "prepare_for_model": "the same, since it calls those two",
    "convert_to_native_format": "ours leaves `tokenizer.json` as it is",
    "deprecation_warnings": "on transformers 4, `pad` notes a warning only for a class whose name ends in Fast",
    "from_pretrained": "it needs a folder; the fixtures call it",
    "register_for_auto_class": "it changes the class; AutoTokenizer calls it",
}
DENDRO_DIFFERENCES = {
    "convert_tokens_to_ids": "an unknown token has the id of EOS, as Dendro's own class gave it",
    "train_new_from_iterator": "the vocabulary is fixed",
}


@pytest.fixture(scope="module", params=[(name, way) for name in FAST for way in ("installed", "hidden")], ids="-".join)
def pair(request, bundles, tmp_path_factory):
    """A function that loads one of our fast classes, and one that loads the stock class from the same bundle."""
    name, way = request.param
    folder = shutil.copytree(bundles[name], tmp_path_factory.mktemp("pair") / f"{way}_{name}")

    def load(**options):
        with reading() if way == "hidden" else contextlib.nullcontext():
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=True, **options)

    assert (load().engine == "native") == (way == "installed" and name != "dendro")
    return load, lambda **options: AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)


def plain(value):
    if isinstance(value, tokenizers.Tokenizer):
        # transformers 5 gives a post-processor that adds nothing to a backend that has none.
        pair = value.encode("a", "b")
        return json.loads(value.to_str()) | {"post_processor": (pair.ids, pair.type_ids, pair.offsets)}
    if isinstance(value, contextlib.AbstractContextManager):
        return "a context"
    return value.__getstate__() if type(value).__module__.startswith("tokenizers.decoders") else value


def outcome(tokenizer, name):
    try:
        member = getattr(tokenizer, name)
        return plain(member(*ARGUMENTS.get(name, ())) if inspect.isroutine(member) else member)
    except Exception as error:
        return type(error)


def test_every_public_member_is_the_stock_classs(pair):
    ours, stock = (load() for load in pair)
    names = [name for name in dir(stock) if not name.startswith("_")]
    allowed = DIFFERENCES | (DENDRO_DIFFERENCES if hasattr(ours, "byte_offset") else {})
    outcomes = {name: (outcome(ours, name), outcome(stock, name)) for name in names if name not in allowed}
    if not hasattr(ours, "byte_offset"):  # For the others, this spelling is no token.
        del outcomes["convert_tokens_to_string"]
    assert {name: both for name, both in outcomes.items() if both[0] != both[1]} == {}
    assert len(outcomes) > 50 and all(hasattr(ours, name) for name in names if name != "vocab_file")
    tokens = stock.tokenize(TEXT)
    assert ours.convert_tokens_to_string(tokens) == stock.convert_tokens_to_string(tokens)


def test_collators(pair):
    def collated(tokenizer):
        torch.manual_seed(0)
        tokenizer.mask_token = tokenizer.eos_token
        rows = [dict(tokenizer(text)) for text in (TEXT, "a")]
        labelled = [row | {"labels": row["input_ids"]} for row in rows]
        batches = [
            transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)(rows),
            transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5)(rows),
            transformers.DataCollatorForSeq2Seq(tokenizer)(labelled),
            transformers.DataCollatorForTokenClassification(tokenizer)(labelled),
        ]
        return [{name: column.tolist() for name, column in batch.items()} for batch in batches]

    assert collated(pair[0]()) == collated(pair[1]())


def test_pipelines_on_a_model_with_more_rows_than_ids(pair):
    ours, stock = (load() for load in pair)
    sizes = {"vocab_size": 2 * len(ours), "n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 64}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    for task, model, options in [
        ("text-generation", transformers.GPT2LMHeadModel(config), {"max_new_tokens": 12, "do_sample": True}),
        ("token-classification", transformers.GPT2ForTokenClassification(config), {}),
    ]:
        results = []
        for tokenizer in (ours, stock):
            torch.manual_seed(0)
            results.append(
                transformers.pipeline(task, model.eval(), tokenizer=tokenizer, device="cpu")("Hi you", **options)
            )
        # The stock class decodes all of Dendro's bytes as U+FFFD if one is out of place.
        assert results[0] == results[1] or (task == "text-generation" and hasattr(ours, "byte_offset"))


def test_a_processor_gets_the_stock_mask(pair):
    def masked(tokenizer):
        class Processor(transformers.ProcessorMixin):
            attributes, tokenizer_class = ["tokenizer"], "AutoTokenizer"

            def __init__(self, tokenizer, chat_template):
                super().__init__(tokenizer, chat_template=chat_template)

        chat = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in CHAT]
        options = {"tokenize": True, "return_dict": True, "return_assistant_tokens_mask": True}
        return dict(Processor(tokenizer, TEMPLATE).apply_chat_template([chat], **options))

    if transformers.__version__ < "5":  # Its processors know a fast class only by a name that ends in "Fast".
        with pytest.raises(ValueError, match="slow tokenizers"):
            masked(pair[0]())
        return
    found = masked(pair[0]())
    assert found == masked(pair[1]()) and 1 in found["assistant_masks"][0]


def test_threads_with_their_own_settings(pair):
    ours, stock = (load() for load in pair)
    settings = [{"truncation": True, "max_length": size, "return_length": True} for size in (4, 5, 6, 7)]
    expected = [dict(stock([TEXT] * 3, **options)) for options in settings] * 50
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda options: dict(ours([TEXT] * 3, **options)), settings * 50)) == expected


def test_a_change_to_the_backend_is_honoured(pair):
    ours, stock = (load() for load in pair)
    if hasattr(ours, "byte_offset"):  # Dendro's rule is fixed, but tokens can be added.
        changes = [lambda backend: backend.add_tokens(["zqz"])]
    else:
        changes = [
            lambda backend: backend.add_tokens(["zqz"]),
            lambda backend: setattr(backend, "normalizer", tokenizers.normalizers.Lowercase()),
            lambda backend: setattr(backend, "normalizer", None),
            lambda backend: setattr(
                backend, "post_processor", tokenizers.processors.BertProcessing(("a", 7), ("b", 8))
            ),
            lambda backend: setattr(backend, "pre_tokenizer", tokenizers.pre_tokenizers.ByteLevel()),
        ]
    for change in changes:
        ours("warm")
        for tokenizer in (ours, stock):
            change(tokenizer.backend_tokenizer)
        assert ours(["The zqz END"])["input_ids"] == stock(["The zqz END"])["input_ids"]


def test_tokens_that_take_white_space(pair):
    ours, stock = (load() for load in pair)
    for tokenizer in (ours, stock):
        tokenizer.add_tokens([AddedToken("\n\n", lstrip=True, rstrip=True, normalized=False)])
    assert ours.encode("a\n\n\n\nb") == stock.encode("a\n\n\n\nb")
    assert ours.encode("\n\n\n\n", add_special_tokens=False) == [len(ours) - 1]


def test_a_save_keeps_what_was_set_later(pair, tmp_path):
    ours = pair[0]()
    ours.chat_template, ours.response_template = {"default": TEMPLATE, "tool_use": "T"}, RESPONSE
    ours.save_pretrained(tmp_path / "saved_later")
    for trust in (True, False):
        again = AutoTokenizer.from_pretrained(tmp_path / "saved_later", trust_remote_code=trust)
        assert again.chat_template == ours.chat_template
        assert transformers.__version__ < "5" or again.response_template == RESPONSE


def test_saving_the_vocabulary_and_training_a_new_one(pair, tmp_path):
    ours = pair[0]()
    saved = ours.save_vocabulary(str(tmp_path))
    assert saved and all((tmp_path / path).stat().st_size for path in saved)
    if hasattr(ours, "byte_offset"):
        with pytest.raises(ValueError, match="fixed"):
            ours.train_new_from_iterator([TEXT], 300)
        return
    new, expected = (each.train_new_from_iterator([TEXT] * 9, 300) for each in (ours, pair[1]()))
    assert new.tokenize(TEXT) == expected.tokenize(TEXT) != ours.tokenize(TEXT)


@pytest.mark.parametrize("name", ["gpt2", "merges"])
def test_a_prefix_space(bundles, name):
    plain, spaced = (
        AutoTokenizer.from_pretrained(bundles[name], trust_remote_code=True, add_prefix_space=flag)
        for flag in (False, True)
    )
    assert (plain.add_prefix_space, spaced.add_prefix_space) == (False, True)
    assert spaced.encode("the end") == plain.encode(" the end") != plain.encode("the end")


@pytest.mark.parametrize("name", ["nanochat", "dendro", "character"])
def test_a_save_can_open_a_pull_request(bundles, name, tmp_path, monkeypatch):
    tokenizer, calls = tokenbundle.load(bundles[name]), []
    monkeypatch.setattr(type(tokenizer), "push_to_hub", lambda _, repo, **options: calls.append((repo, options)))
    tokenizer.save_pretrained(tmp_path, push_to_hub=True, repo_id="me/it", create_pr=True)
    assert calls == [("me/it", {"create_pr": True})]
