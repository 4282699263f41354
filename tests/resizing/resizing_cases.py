"""Tiny sources of each kind that can be extended, and a corpus in a language that they do not know."""

import json
import random
import shutil

import tokenizers
import torch
import transformers
import vocabularies
from sentencepiece import SentencePieceProcessor

ENGLISH = vocabularies.DOCUMENTS[40:44]
ODD_TEXTS = ["  two  spaces\n\tand a tab ", "🦉 ǅ 漢字 \x00 δέλτα", "λόγος and words, 1234."]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def greek(lines, seed=0):
    words = random.Random(0)
    syllables = [a + b for a in "κλμνπρστ" for b in "αεηιοω"]
    words = ["".join(words.choices(syllables, k=words.randint(1, 4))) for _ in range(150)]
    order, weights = random.Random(seed), [1 / n for n in range(1, 151)]
    return [" ".join(order.choices(words, weights, k=12)) + ".\n" for _ in range(lines)]


def write_text(path, texts):
    path.write_text("".join(texts), "utf-8", newline="")
    return path


def write_byte_level(folder):
    """Its control tokens lie behind the table, outside the model, and a plain call adds one."""
    library = vocabularies.byte_level()
    library.add_special_tokens(["<s>", "</s>"])
    library.add_tokens(["<think>"])
    frame = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", library.token_to_id("<s>"))])
    library.post_processor = tokenizers.processors.Sequence([tokenizers.processors.ByteLevel(), frame])
    return vocabularies.write_saved(folder, library, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE)


def write_llama_tokenizer(folder, spiece):
    """A SentencePiece model with its `tokenizer.json`, laid out as Llama 2's is."""
    model = SentencePieceProcessor(str(spiece))
    vocab = {model.id_to_piece(i): i for i in range(len(model))}
    cuts = [(name[:at], name[at:]) for name in list(vocab)[259:] for at in range(1, len(name))]
    bpe = tokenizers.models.BPE(
        vocab, [cut for cut in cuts if set(cut) <= vocab.keys()], unk_token="<unk>", byte_fallback=True
    )
    library, decoders = tokenizers.Tokenizer(bpe), tokenizers.decoders
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    library.decoder = decoders.Sequence(steps)
    library.add_special_tokens(["<unk>", "<s>", "</s>", "<|end|>"])
    vocabularies.write_saved(folder, library, tokenizer_class="LlamaTokenizer", legacy=False, add_prefix_space=True)
    shutil.copy(spiece, folder / "tokenizer.model")
    return folder


def write_spiece_folder(folder, spiece):
    folder.mkdir()
    shutil.copy(spiece, folder / "tokenizer.model")
    added = {str(len(SentencePieceProcessor(str(spiece)))): {"content": "<|end|>", "special": True}}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added, "eos_token": "<|end|>"}))
    return folder


def write_model(folder, kind="llama", rows=703, shard_size="1GB"):
    """With the tokenizer of `write_byte_level`, which has 703 ids."""
    torch.manual_seed(0)
    common = {"vocab_size": rows, "bos_token_id": 700, "eos_token_id": 701, "initializer_range": 0.2}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {
        "llama": lambda: transformers.LlamaConfig(**common, **sizes),
        "gpt2": lambda: transformers.GPT2Config(**common, n_embd=16, n_layer=1, n_head=2, n_positions=rows),
        "phi": lambda: transformers.PhiConfig(**common, **sizes),
        "gemma": lambda: transformers.GemmaConfig(**common, **sizes, num_key_value_heads=2, pad_token_id=701),
    }[kind]()
    model = transformers.AutoModelForCausalLM.from_config(config)
    if model.lm_head.bias is not None:
        torch.nn.init.normal_(model.lm_head.bias)
    model.generation_config.suppress_tokens = [650]
    model.to(torch.bfloat16 if kind == "phi" else torch.float32).save_pretrained(folder, max_shard_size=shard_size)
    return write_byte_level(folder)


def read(folder):
    """The tokenizer as its readers get it."""
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


def ids_of(tokenizer, text):
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def network(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True, dtype=torch.float32).eval()


@torch.no_grad()
def logits(folder, ids):
    return network(folder)(torch.tensor([ids])).logits[0]


def old_ids(folder):
    return json.loads((folder / "id_map.json").read_bytes())["old_ids"]
