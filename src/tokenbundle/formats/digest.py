"""The hash of a vocabulary. Manifests record it, so it may change only with their format version."""

import hashlib
import json
from collections.abc import Iterable, Mapping


def table_digest(tokens: Iterable[tuple[int, bytes]], control_ids: Mapping[str, int], rules: object) -> str:
    """The SHA-256 of `json.dumps([ids with their tokens in hex, control ids, rules])`. `tokens` are sorted by id."""
    table = ", ".join([f'[{i}, "{token.hex()}"]' for i, token in tokens])  # This is faster than `json.dumps`.
    text = f"[[{table}], {json.dumps(sorted(control_ids.items()))}, {json.dumps(rules)}]"
    return hashlib.sha256(text.encode()).hexdigest()


def rules_digest(description: Mapping[str, object]) -> str:
    """The SHA-256 of the stages of a `tokenizer.json` that decide ids, as that file writes them."""
    stages = [description.get(stage) for stage in ("normalizer", "pre_tokenizer", "model")]
    return hashlib.sha256(json.dumps(stages, sort_keys=True).encode()).hexdigest()
