"""Runs a causal language model, for its bits per byte."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from tqdm import tqdm
from transformers import AutoModelForCausalLM

from ..errors import BundleError
from ..models.saved import SavedModel
from ..redaction import reason
from .corpus import size_bytes
from .vocabulary import Vocabulary

_MAX_WINDOW = 1024


def load_network(model: SavedModel) -> Any:
    """The caller has checked that the model's code may run. A CPU gets float32, in which most are fastest."""
    has_gpu = fits_on_gpu(model)
    dtype = "auto" if has_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    trust = "auto_map" in model.config
    try:
        network = AutoModelForCausalLM.from_pretrained(model.folder, trust_remote_code=trust, dtype=dtype)
    except Exception as error:  # transformers, torch and a model's own code raise nearly every class.
        raise BundleError(f"the model does not load ({reason(error)})", "try `verify` on it.") from error
    return network.to("cuda" if has_gpu else "cpu").eval().requires_grad_(False)


def fits_on_gpu(model: SavedModel) -> bool:
    """Tuning needs room beside the weights, and a GPU with no bfloat16 holds them as float32."""
    if not torch.cuda.is_available():
        return False
    stored = sum((model.folder / name).stat().st_size for name in model.files)
    factor = 1.2 if torch.cuda.is_bf16_supported(including_emulation=False) else 2.4
    return factor * stored + (2 << 30) < torch.cuda.mem_get_info()[0]


def context_length(network: Any) -> int:
    return getattr(network.config, "max_position_embeddings", None) or _MAX_WINDOW


@torch.no_grad()
def bits_per_byte(network: Any, vocabulary: Vocabulary, start: Sequence[int], texts: Sequence[str]) -> float:
    """Each text is read by itself, behind the ids of `start`. One that is longer than the context is read in parts."""
    nats, window = 0.0, max(min(context_length(network), _MAX_WINDOW) - len(start), 1)
    for text in tqdm(texts, "measuring", unit=" texts", disable=None, leave=False):
        ids = vocabulary.encode(text)
        for at in range(0, len(ids), window):
            row = torch.tensor([*start, *ids[at : at + window]], device=network.device)
            logits = network(input_ids=row[None, :-1]).logits[0, len(start) - 1 :]
            nats += functional.cross_entropy(logits.float(), row[len(start) :], reduction="sum").item()
    return nats / math.log(2) / size_bytes(texts)
