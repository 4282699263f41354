"""Runs in a reader's process: loads a wrapped network as a reader would, and gives its logits on a padded probe."""

from typing import Any

import torch
import transformers

PADDING = 3


def answer(request: dict[str, Any]) -> dict[str, Any]:
    ids, positions, pads = request["ids"], torch.tensor(request["positions"]), [0] * PADDING
    batch = torch.tensor([pads + ids, ids + pads])
    mask = torch.tensor([pads + [1] * len(ids), [1] * len(ids) + pads])
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(request["folder"], trust_remote_code=True)
        with torch.no_grad():
            left, right = model(batch, attention_mask=mask).logits
        options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True, "num_beams": 1}
        generated = model.generate(batch[:1], attention_mask=mask[:1], **options).logits[0]
    except Exception as error:  # Whatever stops a reader is a finding about the bundle.
        return {"error": f"{type(error).__name__}: {error}"}
    logits = torch.cat([left[positions + PADDING].float(), right[positions].float(), generated.float()])
    return {"logits": logits.tolist()}
