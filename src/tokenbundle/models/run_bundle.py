"""Runs in a reader's process: loads a bundle's model as a reader would, and gives its logits on some probes."""

import sys
from typing import Any

import torch
import transformers


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if request["stock"] and not hasattr(transformers, "NanoChatForCausalLM"):
        sys.exit(f"transformers {transformers.__version__} has no nanochat class, which --stock needs; install 5.x.")
    try:
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            request["folder"],
            trust_remote_code=not request["stock"],
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
        )
        for kind in ("missing_keys", "unexpected_keys"):
            if loading[kind]:
                return {"error": f"{kind.replace('_', ' ')}: {', '.join(sorted(loading[kind])[:12])}"}
        with torch.inference_mode():
            outputs = [
                model(torch.tensor([probe["ids"]]), logits_to_keep=torch.tensor(probe["positions"]), use_cache=False)
                for probe in request["probes"]
            ]
    except Exception as error:  # Whatever stops a reader is a finding about the bundle.
        return {"error": f"{type(error).__name__}: {error}"}
    return {"logits": [output.logits[0].tolist() for output in outputs]}
