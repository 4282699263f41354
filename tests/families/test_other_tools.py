"""What transformers' other parts ask of a tokenizer."""

import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel


def generated(tokenizer, script, stop_strings):
    """The text from a model that is made to say `script`."""
    ids = tokenizer.encode_ordinary(script)
    sizes = {"n_positions": 128, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=None, **sizes))
    out = model.generate(
        torch.tensor([ids[:1]]),
        max_length=len(ids),
        prefix_allowed_tokens_fn=lambda _, so_far: [ids[len(so_far)]],
        stop_strings=stop_strings,
        tokenizer=tokenizer,
    )
    return out[0].tolist(), ids


@pytest.mark.parametrize("name", ["nanochat", "gpt2", "spiece", "curriculum", "character", "dendro"])
@pytest.mark.parametrize("stop", ["the end", "<b>", "nd. <"])
def test_generation_stops_at_the_token_that_completes_a_stop_string(bundles, name, stop):
    tokenizer = AutoTokenizer.from_pretrained(bundles[name], trust_remote_code=True)
    found, ids = generated(tokenizer, "So theend is not the end. <b> More follows here.", ["never said", stop])
    length = next(n for n in range(len(ids)) if stop in tokenizer.decode(ids[:n]))
    assert found == ids[:length]


def test_there_is_a_backend_just_where_it_is_exact(local_family):
    tokenizer = local_family.tokenizer
    assert hasattr(tokenizer, "backend_tokenizer") == (
        local_family.name in ("nanochat", "gpt2", "dendro", "ranks", "merges")
    )
    if hasattr(tokenizer, "backend_tokenizer"):
        assert tokenizer.backend_tokenizer.encode("Hello, 123").ids == local_family.called("Hello, 123")


def test_a_save_leaves_another_chat_template_alone(bundles, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("mine")
    AutoTokenizer.from_pretrained(bundles["character"], trust_remote_code=True).save_pretrained(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.glob("chat_template.*")} == {"chat_template.jinja": "mine"}
