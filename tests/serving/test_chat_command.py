"""`chat`, with real models whose weights make each token lead to one next token."""

import functools
import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from huggingface_hub import HfApi, constants
from manual import examples
from safetensors.torch import load_file, save_file
from tiny_checkpoints import CONTROL_IDS, FIRST, TOKENS, random_state, write_source
from tokenizers import normalizers
from transformers import AutoTokenizer, GenerationMixin, LlamaConfig, LlamaForCausalLM, pipeline
from vocabularies import byte_level, write_saved

import tokenbundle
from tokenbundle.cli import main
from tokenbundle.hub.client import client_for
from tokenbundle.hub.local import LocalHub

BOS, USER, USER_END, ASSISTANT, END, PYTHON, PYTHON_END, OUTPUT, OUTPUT_END = CONTROL_IDS.values()
# "th" is one token to the tokenizer, and 中 comes in two. Then the screen is cleared.
BEFORE, AFTER = [*b"th ", PYTHON, *b"6*7", PYTHON_END], [TOKENS.index(b"\xe4\xb8"), *b"\xad\x1b[J\r\n!"]
REPLY = [*BEFORE, OUTPUT, *b"42", OUTPUT_END, *AFTER]
TEXT, ON_SCREEN = "th <<6*7=42>>中\x1b[J\r\n!", "th <<6*7=42>>中\\x1b[J\\r\n!\n"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def wire(embedding, head, *chains):
    """With every layer at zero, a token's logits come from its own embedding alone."""
    for channel, (i, following) in enumerate(pair for chain in chains for pair in pairwise(chain)):
        embedding[i, channel], head[following, channel] = 1, 10


def nanochat_bundle(folder, *chains, stage="chatsft", **sizes):
    state = {name: torch.zeros_like(tensor) for name, tensor in random_state(FIRST).items()}
    wire(state["transformer.wte.weight"], state["lm_head.weight"], *chains)
    write_source(folder / "source", FIRST, state=state, place=f"{stage}_checkpoints/d3", **sizes)
    tokenbundle.pack(folder / "source", folder / "bundle")
    return folder / "bundle"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return nanochat_bundle(tmp_path_factory.mktemp("chat"), [ASSISTANT, *BEFORE], [OUTPUT_END, *AFTER, END])


@pytest.fixture
def copied(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copied")


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        return main(["chat", *map(str, arguments)]), *capsys.readouterr()

    return run


@pytest.fixture
def prompts(monkeypatch):
    """The ids that the model is given, for each reply."""
    seen, generate = [], GenerationMixin.generate

    def recorded(model, ids, **options):
        seen.append(ids[0].tolist())
        return generate(model, ids, **options)

    monkeypatch.setattr(GenerationMixin, "generate", recorded)
    return seen


def turn(data):
    return [USER, *data, USER_END, ASSISTANT]


def test_a_reply_has_the_calculators_result_and_its_escapes_stay_text(bundle, run):
    assert run(bundle, "--prompt", "?")[:2] == (0, ON_SCREEN)


def test_a_reply_comes_in_pieces_of_whole_characters(bundle):
    pieces = []
    report = tokenbundle.chat(bundle, "?", on_text=pieces.append)
    assert pieces == [*"th ", "<<", *"6*7=42", ">>", *"中\x1b[J\r\n!"]
    assert [(reply.text, reply.ids, reply.stop) for reply in report.replies] == [(TEXT, tuple(REPLY), "end")]


def test_lines_are_turns_and_a_reply_goes_back_with_its_own_ids(bundle, run, prompts):
    status, out, _ = run(bundle, "--system", "S", "--json", stdin=b"\xef\xbb\xbfa\r\n\n \n<|bos|>")
    first = [BOS, *turn(b"S\n\na")]
    assert (status, prompts) == (0, [first, [*first, *REPLY, END, *turn(b"<|bos|>")]])
    tokenizer = AutoTokenizer.from_pretrained(bundle, trust_remote_code=True)
    assert tokenizer.apply_chat_template(json.loads(out)["messages"], return_dict=False) == [*prompts[1], *REPLY, END]


def test_ctrl_c_stops_a_reply_and_the_chat_goes_on(bundle, prompts):
    def interrupt_once(text):
        if text == "*" and len(prompts) == 1:
            raise KeyboardInterrupt

    report = tokenbundle.chat(bundle, ["a", "b"], on_text=interrupt_once)
    assert [(reply.text, reply.stop) for reply in report.replies] == [("th <<6*>>", "interrupted"), (TEXT, "end")]
    assert prompts[1] == [BOS, *turn(b"a"), *REPLY[:6], END, *turn(b"b")]
    prompts.clear()
    with pytest.raises(KeyboardInterrupt):
        tokenbundle.chat(bundle, "a", on_text=interrupt_once)


def test_a_full_context_is_told_and_a_bad_message_ends_only_its_turn(bundle, run, prompts):
    status, out, err = run(bundle, stdin=b"\n".join([b"a" * 100, b"x" * 300, b"\xff", b"b" * 100, b"c"]))
    assert (status, out.count(ON_SCREEN)) == (1, 3)
    assert prompts[1:] == [[BOS, *turn(b"b" * 100)], [BOS, *turn(b"b" * 100), *REPLY, END, *turn(b"c")]]
    assert "304 tokens" in err and "not valid text at character 0" in err
    assert err.count("no longer sees the first 2 messages") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--prompt", "a", "--max-new-tokens", 2], "--max-new"), (["--prompt", "a" * 250], "context")],
)
def test_a_reply_that_is_cut_says_so(bundle, run, options, cause):
    status, out, err = run(bundle, *options)
    assert (status, out) == (0, "th\n") and "cut at token 2" in err and cause in err


def test_a_reply_ends_where_the_model_opens_another_turn(tmp_path):
    report = tokenbundle.chat(nanochat_bundle(tmp_path, [ASSISTANT, 97, USER, 98, END]), "?", temperature=0)
    assert report.messages[-1] == {"role": "assistant", "content": "a"}
    assert "<|user_start|>" in report.replies[0].notes[0]


def test_sampling_follows_the_seed(bundle):
    found = [tokenbundle.chat(bundle, "?", temperature=100, seed=seed, max_new_tokens=8).replies for seed in (1, 1, 2)]
    assert found[0] == found[1] != found[2]


@pytest.fixture
def llama(tmp_path):
    """Its config does not know that <|im_end|> ends a turn, and it likes best a row that no token stands for."""
    library = byte_level("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=704, bos_token_id=None, eos_token_id=0, **sizes))
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.fill_(tensor.ndim == 1)
        chain = [*library.encode("\nQé").ids, 2, library.token_to_id("z"), 0]
        wire(model.model.embed_tokens.weight, model.lm_head.weight, chain)
        model.lm_head.weight[703] = 20
    model.save_pretrained(tmp_path / "llama")
    return write_saved(tmp_path / "llama", library, eos_token="<|endoftext|>", chat_template=CHATML), library


def test_any_model_with_a_template(llama, tmp_path, run, prompts):
    folder, library = llama
    tokenbundle.pack(folder, tmp_path / "bundle")
    second = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nQé<|im_end|>\n<|im_start|>user\nb<|im_end|>\n"
    for target in (folder, tmp_path / "bundle"):
        assert run(target, stdin=b"a\nb\n")[:2] == (0, "Qé\nQé\n")
        assert prompts[-1] == library.encode(f"{second}<|im_start|>assistant\n").ids
        assert run(target, "--prompt", "<|im_end|>")[0] == 0 and prompts[-1].count(2) == 1


def test_a_tokenizer_with_no_code_of_ours(llama, tmp_path, run, prompts):
    folder, library = llama
    library.normalizer = normalizers.Lowercase()
    library.save(str(folder / "tokenizer.json"))
    assert tokenbundle.pack(folder, tmp_path / "bundle").family == "stock"
    assert run(tmp_path / "bundle", stdin=b"a\n<|im_end|>\n")[:2] == (0, "Qé\nQé\n")
    assert prompts[-1].count(2) == 3  # The typed one is text.


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(run, *arguments):
    status, out, err = run("--prompt", "?", *arguments)
    assert (status, out) == (2, "")
    return err.splitlines()[-1]


def test_what_cannot_chat_gets_a_clear_message(bundles, llama, tmp_path, run):
    assert "no model to talk to" in refusal(run, bundles["nanochat"])
    assert "this is a base model" in refusal(run, nanochat_bundle(tmp_path, stage="base"))
    assert "not a folder" in refusal(run, tmp_path / "nothing")
    edit(llama[0] / "tokenizer_config.json", chat_template="{{ raise_exception('No\x1b') }}")
    assert "template fails on this chat" in (line := refusal(run, llama[0])) and "\x1b" not in line
    edit(llama[0] / "tokenizer_config.json", chat_template=None)
    assert "no chat template" in refusal(run, llama[0])


@pytest.mark.parametrize(
    "option", ["--max-new-tokens=0", "--temperature=-1", "--temperature=nan", "--seed=-1", "--system=\udcff"]
)
def test_a_bad_option_is_named(bundle, run, option):
    assert option.partition("=")[0] in refusal(run, bundle, option)


def test_damaged_weights_never_answer(copied, run):
    weights = next(copied.glob("*.safetensors"))
    save_file({name: t for name, t in load_file(weights).items() if name != "lm_head.weight"}, weights)
    assert "lack lm_head.weight" in refusal(run, copied)
    weights.write_bytes(b"cut")
    assert "its model does not load" in refusal(run, copied)


@pytest.mark.parametrize("name", ["modeling_nanochat.py", "bundle_chat.py"])
def test_code_that_is_not_ours_runs_only_with_consent(copied, tmp_path, run, name):
    with (copied / name).open("a") as file:
        file.write(f"\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n")
    assert f"not ours ({name})" in refusal(run, copied) and not (tmp_path / "ran").exists()
    trusted = copied.rename(tmp_path / name.removesuffix(".py"))  # transformers 4 keeps modules by the folder's name.
    assert run(trusted, "--prompt", "?", "--trust-remote-code")[:2] == (0, ON_SCREEN) and (tmp_path / "ran").exists()


def test_a_kernel_from_another_repo_is_code_too(copied, run):
    edit(copied / "config.json", attn_implementation="somebody/kernel")
    assert "not ours (somebody/kernel)" in refusal(run, copied)


def test_a_repo_is_cached_and_no_weights_are_fetched_for_a_refusal(bundle, copied, tmp_path, run, monkeypatch):
    (copied / "modeling_nanochat.py").write_text("# Theirs\n")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache := tmp_path / "cache"))
    with LocalHub() as hub, client_for(hub):
        monkeypatch.setattr("tokenbundle.hub.client.HfApi", functools.partial(HfApi, endpoint=hub.url))
        monkeypatch.setenv("HF_TOKEN", hub.token)
        hub.add_repo("me/ours", bundle, private=True, branch=None)
        hub.add_repo("me/theirs", copied, private=True, branch=None)
        assert "not ours" in refusal(run, "me/theirs") and not list(cache.rglob("*.safetensors"))
        assert run("hf://me/ours@main", "--prompt", "?")[:2] == (0, ON_SCREEN) and list(cache.rglob("*.safetensors"))
        assert "If you meant a folder" in refusal(run, "me/nothing")


def test_the_manuals_example_runs(bundle, tmp_path, monkeypatch):
    shutil.copytree(bundle, tmp_path / "my-model")
    monkeypatch.chdir(tmp_path)
    exec(*examples("running.md", "python", "In a terminal"), names := {})
    assert list(names["report"].replies[0].ids) == REPLY


@pytest.mark.parametrize("decoding", [{}, {"prompt_lookup_num_tokens": 3}])
def test_a_pipeline_takes_the_calculator(bundle, decoding):
    generator = pipeline("text-generation", model=str(bundle), trust_remote_code=True)
    options = {"logits_processor": [generator.tokenizer.calculator()], "max_new_tokens": 40, "return_tensors": True}
    (found,) = generator([{"role": "user", "content": "th 48"}], **options, **decoding)
    assert found["generated_token_ids"] == [BOS, *turn([TOKENS.index(b"th"), *b" 48"]), *REPLY, END]


@pytest.mark.slow
def test_in_a_terminal(tmp_path):
    endless = nanochat_bundle(tmp_path, [ASSISTANT, *b"xyx"], sequence_len=100_000)
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "tokenbundle", "chat", endless, "--max-new-tokens=20000", "--temperature=0"]

    def wait_for(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096)

    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, preexec_fn=heed) as process:
        try:
            wait_for(b"\n> ")
            os.write(ours, b"one\n")
            wait_for(b"xyxy")
            process.send_signal(signal.SIGINT)
            wait_for(b"\n> ")
            os.write(ours, b"two\n")
            wait_for(b"xyxy")
            process.terminate()
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
            os.close(ours), os.close(theirs)


@pytest.mark.long
@pytest.mark.hub
def test_a_trained_model_of_the_hub(run):
    question = ["--prompt", "What is the capital of France?", "--temperature", 0, "--max-new-tokens", 20]
    assert run("HuggingFaceTB/SmolLM2-135M-Instruct", *question)[:2] == (0, "The capital of France is Paris.\n")
