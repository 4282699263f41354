"""Tiny sources for each of llama.cpp's splits and architectures, and ways to read and to edit a GGUF file."""

import json
import subprocess

import gguf
import tokenizers
import torch
import transformers
import vocabularies
from tokenizers import Regex, pre_tokenizers

_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}" + _REST
QWEN = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
CHAT = [{"role": role, "content": text} for role, text in [("user", "Hi, 123"), ("assistant", "мир"), ("user", "ok")]]


def by_regex(pattern):
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytes_only])


# How a tokenizer.json splits, by llama.cpp's name for that. The first has `ignore_merges`.
SPLITS = {
    "llama-bpe": lambda: by_regex(LLAMA3),
    "dbrx": lambda: by_regex(LLAMA3),
    "qwen2": lambda: by_regex(QWEN),
    "qwen35": lambda: by_regex(QWEN35),
    "gpt-2": lambda: pre_tokenizers.ByteLevel(add_prefix_space=False),
    "smollm": lambda: pre_tokenizers.Sequence([pre_tokenizers.Digits(True), SPLITS["gpt-2"]()]),
}


def library_with(pre, documents=vocabularies.DOCUMENTS[:30], size=700):
    library = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=pre == "llama-bpe"))
    library.pre_tokenizer, library.decoder = SPLITS[pre](), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>", "<|stop|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    library.train_from_iterator(documents, trainer)
    return library


def write_tokenizer(folder, library=None, **config):
    config = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": CHATML} | config
    return vocabularies.write_saved(folder, library or library_with("dbrx"), **config)


def write_instruct_tokenizer(folder, spiece):
    """As Mistral's: a space only before the first text, and a template that writes one behind its markers."""
    from resizing.resizing_cases import write_llama_tokenizer

    library = tokenizers.Tokenizer.from_file(str(write_llama_tokenizer(folder, spiece) / "tokenizer.json"))
    library.add_special_tokens(["[INST]", "[/INST]"])
    library.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    (folder / "tokenizer.model").unlink()
    return write_tokenizer(folder, library, eos_token="</s>", chat_template=INSTRUCT)


_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
_SIZES |= {"num_key_value_heads": 2, "max_position_embeddings": 256}
_LONG = {"factor": 4.0, "original_max_position_embeddings": 64}
_WAVES = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_LONG}
MODELS = {
    "llama": ("llama", _SIZES),
    "llama 3.1": ("llama", _SIZES | {"rope_scaling": _WAVES, "rope_theta": 500.0, "tie_word_embeddings": True}),
    "llama with biases": (
        "llama",
        _SIZES | {"attention_bias": True, "mlp_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    ),
    "mistral": ("mistral", _SIZES | {"head_dim": 32, "sliding_window": 128}),
    "qwen2": ("qwen2", _SIZES | {"rope_scaling": {"rope_type": "yarn", **_LONG}}),
    "qwen3": ("qwen3", _SIZES | {"head_dim": 32, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_inner": 96}),
}


def write_model(folder, name="llama", *, dtype=torch.float32, seed=0, **settings):
    """Every norm and bias is random, and the table has four rows more than the tokenizer has ids."""
    kind, sizes = MODELS[name]
    common = {"vocab_size": 704, "bos_token_id": 0, "eos_token_id": [2, 3], "initializer_range": 0.15}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(common | sizes | settings)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for tensor in (each for each in model.parameters() if each.ndim == 1):
            tensor += 0.2 * torch.randn_like(tensor)
        # llama.cpp's server fails on a reply that is not UTF-8, so only printable ASCII gets a high logit.
        texts = tokenizers.Tokenizer.from_file(str(write_tokenizer(folder) / "tokenizer.json")).decode_batch(
            [[i] for i in range(704)]
        )
        model.lm_head.weight[[not (text and text.isascii() and text.isprintable()) for text in texts]] *= 0.1
    model.to(dtype).save_pretrained(folder, max_shard_size="300kB")
    return folder


def metadata(path):
    """As the `gguf` package reads it."""
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def edited(path, out, changes=None, tensors=lambda name, data: data):
    """A copy of a GGUF file. A change is a new value, a function of the old one, or None to drop the key."""
    reader, changes = gguf.GGUFReader(path), changes or {}
    writer = gguf.GGUFWriter(out, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        value = changes.get(name, field.contents())
        if not name.startswith(("GGUF.", "general.architecture")) and value is not None:
            writer.add_key_value(name, value(field.contents()) if callable(value) else value, field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensors(tensor.name, tensor.data.copy()), raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def llama_tokenize(path, text):
    command = ["llama-tokenize", "-m", path, "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
