"""The table of a nanochat model's figures in a bundle's card."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..markup import code_span, plain_markdown
from .discovery import Checkpoint
from .loading import Source, dtype_name
from .options import ModelOptions, spell_settings

_FIGURE_NAMES = {
    "val_bpb": "Validation bits per byte",
    "val_loss": "Validation loss",
    "core_metric": "CORE score",
    "mmlu_acc": "MMLU accuracy",
    "arc_easy_acc": "ARC-Easy accuracy",
    "arc_challenge_acc": "ARC-Challenge accuracy",
    "gsm8k_acc": "GSM8K accuracy",
    "humaneval_acc": "HumanEval accuracy",
}
_MOST_FIGURES = 40


def card_section(checkpoint: Checkpoint, source: Source, options: ModelOptions) -> str:
    network = source.network
    dtypes = [options.dtype] if options.dtype else sorted(set(map(dtype_name, source.tensors.values())))
    rows = {
        "Checkpoint": code_span(str(checkpoint)),
        "Network": f"nanochat, generation {source.generation}",
        "Weights": f"{sum(tensor.numel() for tensor in source.tensors.values()):,} ({' and '.join(dtypes)})",
        "Layers": network.n_layer,
        "Width": network.n_embd,
        "Heads": f"{network.n_head} for queries, {network.n_kv_head} for keys and values",
        "Context": f"{network.sequence_len:,} tokens",
    }
    if network.window_pattern:
        rows["Windows"] = f"{network.window_pattern}, where S is {network.short_window:,} tokens"
    if source.settings:
        rows["Constants set"] = code_span(spell_settings(source.settings))
    rows.update(list(_figures(source.meta))[:_MOST_FIGURES])
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in rows.items()]
    table = "".join(f"| {name} | {value} |\n" for name, value in cells)
    return f"| | |\n|---|---|\n{table}"


def _figures(meta: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The run's scores and its time. Its options stay out: they may hold private names and paths."""
    metrics, loop = (group if isinstance(group := meta.get(key), dict) else {} for key in ("metrics", "loop_state"))
    for key, value in ({key: meta.get(key) for key in _FIGURE_NAMES} | metrics).items():
        if type(value) in (int, float):
            yield _FIGURE_NAMES.get(key) or plain_markdown(key.replace("_", " ")).replace("\\|", "|"), f"{value:.4g}"
    if isinstance(seconds := loop.get("total_training_time"), int | float):
        yield "Training time", f"{seconds / 3600:,.1f} hours" if seconds >= 7200 else f"{seconds / 60:,.1f} minutes"
