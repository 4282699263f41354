"""Tiny models of several libraries, saved as their users save them, and the outputs that their readers get."""

import json
import os
import shutil

import numpy as np
import torch
import transformers
from folders import write_files
from vocabularies import wordpiece, write_saved

TEXT = "the quick fox in the box"
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
TEMPLATE = "{% for m in messages %}[CLS]{{ m.role }} {{ m.content }}[SEP]{% endfor %}"


def write_tokenizer(folder, *added, **config):
    library = wordpiece()
    library.add_special_tokens(list(added))
    return write_saved(folder, library, pad_token="[PAD]", unk_token="[UNK]", **config)


def llama(rows=600, seed=0):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(vocab_size=rows, bos_token_id=None, eos_token_id=None, **SIZES)
    return transformers.LlamaForCausalLM(config)


def write_llama(folder, *, seed=0, rows=600, **saving):
    llama(rows, seed).save_pretrained(folder, **saving)
    return write_tokenizer(folder)


def with_lora(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False))


def write_adapter(folder, base, *added):
    """With `added` tokens, the adapter also has the resized embeddings."""
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if added:
        model.resize_token_embeddings(600 + len(added), mean_resizing=False)
    with_lora(model).save_pretrained(folder, save_embedding_layers=bool(added))
    return write_tokenizer(folder, *added)


def write_embedder(folder, scratch, *, routed=None):
    """`routed` is "dense" for a Router between two Dense modules, and "all" for one between two whole encoders."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    def encoder(name):
        transformers.BertModel(transformers.BertConfig(vocab_size=600, **SIZES)).save_pretrained(scratch / name)
        return modules.Transformer(str(write_tokenizer(scratch / name)))

    if routed == "all":
        parts = [modules.Router.for_query_document([encoder("one")], [encoder("two")]), modules.Pooling(8)]
    else:
        dense = [modules.Dense(8, 4), modules.Dense(8, 4)]
        last = modules.Router.for_query_document(dense[:1], dense[1:]) if routed else dense[0]
        parts = [encoder("one"), modules.Pooling(8), last, modules.Normalize()]
    SentenceTransformer(modules=parts, device="cpu").save(str(folder), create_model_card=False)
    return folder


def write_llava(folder, scratch):
    vision = transformers.CLIPVisionConfig(image_size=28, patch_size=14, **SIZES)
    config = transformers.LlavaConfig(vision_config=vision, text_config=llama(601).config, image_token_index=600)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_tokenizer(scratch / "tokenizer", "<image>"))
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 28}, crop_size=28, image_mean=[0.3, 0.4, 0.5])
    options = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    transformers.LlavaProcessor(images, tokenizer, patch_size=14, **options).save_pretrained(folder)
    return folder


def with_own_processor(folder):
    code = (
        "from transformers import LlavaProcessor\nfrom .naming import NAME\n\n"
        "class MyProcessor(LlavaProcessor):\n    name = NAME\n"
    )
    for name in ("processor_config.json", "preprocessor_config.json", "tokenizer_config.json"):
        if (path := folder / name).exists():
            own = {"auto_map": {"AutoProcessor": "processing_mine.MyProcessor"}} if "processor" in name else {}
            path.write_text(json.dumps(json.loads(path.read_bytes()) | own | {"processor_class": "MyProcessor"}))
    return write_files(folder, {"processing_mine.py": code.encode(), "naming.py": b"NAME = 'mine'\n"})


def without(source, name, copy):
    shutil.copytree(source, copy, copy_function=os.link)
    (copy / name).unlink()
    return copy


def logits(folder, loader=transformers.AutoModelForCausalLM, text=TEXT):
    ids = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)(
        text, return_tensors="pt"
    ).input_ids
    model = loader.from_pretrained(folder, trust_remote_code=True).eval()
    return model(input_ids=ids, **({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})).logits


def embeddings(folder, **options):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", trust_remote_code=True)
    return model.encode([TEXT], convert_to_tensor=True, **options)


def llava_logits(folder):
    image = np.arange(40 * 40 * 3, dtype=np.uint8).reshape(40, 40, 3)
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(images=image, text=f"<image>{TEXT}", return_tensors="pt", return_token_type_ids=False)
    return transformers.LlavaForConditionalGeneration.from_pretrained(folder)(**inputs).logits
