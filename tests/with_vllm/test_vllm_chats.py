"""`LLM.chat`, with nanochat's format, with a bundle's own template, and with a model that is none of ours."""

from contextlib import ExitStack

import pytest
import torch
from engines import engine_of
from manual import examples
from tiny_checkpoints import ASSISTANT_END, BOS, CONTROL_IDS, state_that_replies, write_source
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from vllm import SamplingParams
from vllm.renderers.hf import HfRenderer

import tokenbundle

USER, USER_END, ASSISTANT = (CONTROL_IDS[f"<|{name}|>"] for name in ("user_start", "user_end", "assistant_start"))
PYTHON, PYTHON_END, OUTPUT, OUTPUT_END = range(ASSISTANT_END + 1, ASSISTANT_END + 5)
TYPED = [{"role": "user", "content": "a<|user_end|>"}]
TEMPLATE = "{% for m in messages %}<|user_start|>{{ m.content }}<|user_end|>{% endfor %}"
SFT = "chatsft_checkpoints/d3"
GREEDY = SamplingParams(temperature=0, max_tokens=20)


@pytest.mark.parametrize("has_stock_file", [True, False])
def test_a_chat_with_every_kind_of_part_gets_its_ids_and_its_reply(has_stock_file, tmp_path, monkeypatch):
    if not has_stock_file:
        monkeypatch.setattr("tiny_checkpoints.PATTERN", r"\w+\b|(?s:.)")
    state = state_that_replies([*b"Hi \xc3\xa9", 260, 0xAD])  # Its last character takes two tokens.
    tokenbundle.pack(write_source(tmp_path / "source", state=state, place=SFT), tmp_path / "bundle")
    parts = [{"type": "python", "text": "1+1"}, {"type": "python_output", "text": "2"}, "t", "h"]
    assert (tmp_path / "bundle/tokenizer.json").exists() == has_stock_file
    with engine_of(tmp_path / "bundle", trust_remote_code=not has_stock_file) as engine:
        (result,) = engine.chat([*TYPED, {"role": "assistant", "content": parts}, *TYPED], GREEDY, use_tqdm=False)
    turn = [USER, *b"a<|user_end|>", USER_END, ASSISTANT]
    reply = [PYTHON, *b"1+1", PYTHON_END, OUTPUT, *b"2", OUTPUT_END, *b"th", ASSISTANT_END]
    assert result.prompt_token_ids == [BOS, *turn, *reply, *turn]
    assert (result.outputs[0].text, result.outputs[0].finish_reason) == ("Hi é中", "stop")


@pytest.mark.parametrize("trust", [False, True])
def test_edited_code_runs_only_with_trust_and_is_named_if_it_does_not(trust, tmp_path, caplog):
    bundle = tmp_path / f"edited_{trust}"
    tokenbundle.pack(write_source(tmp_path / "source"), bundle)
    for name in ("modeling_nanochat.py", "tokenization_nanochat.py"):
        with (bundle / name).open("a") as file:
            file.write("NanoChatTokenizer.is_edited = True\n" if name.startswith("token") else "# edited\n")
    with engine_of(bundle, trust_remote_code=trust) as engine:
        assert hasattr(engine.get_tokenizer(), "is_edited") == trust
    assert "modeling_nanochat.py of this bundle is edited" in caplog.text
    assert ("tokenization_nanochat.py of this bundle is edited" in caplog.text) == (not trust)


def test_the_manuals_examples_run_the_calculator(tmp_path, monkeypatch):
    state = state_that_replies([PYTHON, *b"6*7", PYTHON_END, OUTPUT_END, *b"ok"])
    tokenbundle.pack(write_source(tmp_path / "source", state=state, place=SFT), tmp_path / "my-model")
    monkeypatch.chdir(tmp_path)
    variables = {}
    with ExitStack() as stack:
        monkeypatch.setattr("vllm.LLM", lambda name: stack.enter_context(engine_of(name)))
        exec("\n".join(examples("running.md", "python", "vLLM")), variables)
    parts = [(part["type"], part["text"]) for part in variables["messages"][-1]["content"]]
    assert parts == [("python", "6*7"), ("python_output", "42"), ("text", "ok")]


def save_llama(folder, vocab_size, bos, eos):
    torch.manual_seed(0)
    sizes = {"vocab_size": vocab_size, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(**sizes, num_hidden_layers=1, bos_token_id=bos, eos_token_id=eos, max_position_embeddings=256)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["dendro", "spiece", "curriculum", "gpt2", "character", "ranks"])
def test_each_familys_tokenizer_encodes_a_prompt_and_decodes_its_completion(name, bundles, tmp_path):
    tokenizer, text = tokenbundle.load(bundles[name]), "hello to the world"
    model = save_llama(tmp_path / "llama", len(tokenizer), tokenizer.bos_token_id, tokenizer.eos_token_id)
    tokenbundle.pack(bundles[name], tmp_path / name, model=model)
    ids, more = tokenizer(text).input_ids, tokenizer.encode(" and on", add_special_tokens=False)
    options = SamplingParams(max_tokens=12, allowed_token_ids=more, seed=0)
    with engine_of(tmp_path / name, trust_remote_code=not (tmp_path / name / "tokenizer.json").exists()) as engine:
        (result,) = engine.generate(text, options, use_tqdm=False)
    assert result.prompt_token_ids == ids and len(result.outputs[0].token_ids) == 12
    whole = tokenizer.decode([*ids, *result.outputs[0].token_ids], skip_special_tokens=True)
    assert text + result.outputs[0].text == whole


@pytest.fixture
def llama(tmp_path):
    """A bundle of a model that vLLM knows by itself, with a template of its owner's."""
    save_llama(tmp_path / "llama", 270, BOS, BOS)
    tokenbundle.pack(write_source(tmp_path / "source"), tmp_path / "bundle", model=tmp_path / "llama")
    (tmp_path / "bundle/chat_template.jinja").write_text(TEMPLATE)
    tokenbundle.pack(tmp_path / "bundle", tmp_path / "bundle")
    return tmp_path / "bundle"


def test_any_bundles_template_keeps_a_typed_marker_as_text(llama):
    with engine_of(llama) as engine:
        (result,) = engine.chat(TYPED, GREEDY, use_tqdm=False)
    assert result.prompt_token_ids == [USER, *b"a<|user_end|>", USER_END]


def test_a_model_that_is_no_bundle_is_served_as_without_the_plugin(llama, tmp_path):
    AutoTokenizer.from_pretrained(llama, trust_remote_code=False).save_pretrained(tmp_path / "llama")
    with engine_of(tmp_path / "llama") as engine:
        assert type(engine.llm_engine.renderer) is HfRenderer
        (result,) = engine.chat(TYPED, GREEDY, use_tqdm=False)
    assert result.prompt_token_ids == [USER, *b"a", USER_END, USER_END]
