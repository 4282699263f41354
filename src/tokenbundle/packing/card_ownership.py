"""Which parts of a bundle's or a repo's card we wrote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..bundle.destination import Destination
from ..bundle.manifest import Manifest
from ..bundle.names import README
from ..markup import plain_markdown
from .card_merging import REVISION, TABLE_HEAD, Part, digests, matching, parts_of

# Manifests without `card_parts` have only the hash of the whole card. These patterns match what we wrote then.
_LOADING = r'```python\nrepo = "[^"\n]*"\n\nfrom transformers import '
_TOKENIZER = r"tokenizer = AutoTokenizer\.from_pretrained\(repo, trust_remote_code=(True|False)\)\n"
_EARLIER_PARTS = (
    r"library_name: transformers",
    r"pipeline_tag: text-generation",
    r"tags:\n- tokenizer\n- tokenbundle\n- \w+",
    r"# `[\w.-]+(/[\w.-]+)?`",
    r"A tokenizer of [\d,]+ ids \(.*\)(, with its model)?\.",
    rf'{_LOADING}AutoTokenizer\n\n{_TOKENIZER}ids = tokenizer\("Hello world"\)\["input_ids"\]\n'
    r"print\(ids, tokenizer\.decode\(ids, skip_special_tokens=True\)\)\n```",
    r"It needs transformers [\d.]+ or later( and `\w+`)*\.( Plain text gets the same ids with no remote code, from "
    r"`tokenizer\.json`\.| The tokenizer has no remote code, so `trust_remote_code` can be left out\.)?",
    r"A plain call adds [A-Za-z ]+\. Pass `add_special_tokens=False` .* to lm-eval for (every task|perplexity tasks)\.",
    r"## Chat",
    r"With `trust_remote_code=True`, .*(stays text|needs no tags in the template)\.",
    r"The tokenizer has no remote code, so chats .* into its token\.",
    rf"{_LOADING}AutoTokenizer\n\n{_TOKENIZER}messages = .*\"ok\"}}\]\n"
    r"chat = tokenizer\.apply_chat_template\(messages, return_dict=True, return_assistant_tokens_mask=True\)\n"
    r'print\(chat\["input_ids"\], chat\["assistant_masks"\]\)\n```',
    r"## Model",
    r"A `\w+`, as `save_pretrained` wrote it\.",
    rf'{_LOADING}\w+\n\nmodel = \w+\.from_pretrained\(repo, dtype="auto"(, trust_remote_code=True)?\)\n```',
    r"Generation stops at .* from the 50 likeliest tokens\.",
    rf"{_LOADING}AutoModelForCausalLM, AutoTokenizer\n\n{_TOKENIZER}"
    r"model = AutoModelForCausalLM\.from_pretrained\(repo, trust_remote_code=\w+\)\n"
    r'(inputs = tokenizer\("The capital of France is", return_tensors="pt"\)|messages = '
    r'.*"Why is the sky blue\?"}\]\ninputs = .*\n.*\n\))\noutput = model\.generate\(\*\*inputs, max_new_tokens=16\)\n'
    r"print\(.*skip_special_tokens=True\)\)\n```",
    r"## Tokenizer",
    r"Control tokens: (none|`.*` \d+( and more)?)\.",
    r"The vocabulary lacks <.*>, so (chats that need them are refused|it has no chat format)\.",
    r"Trained on: `.*`",
    r"`tokenbundle\.json` holds the hash of each file, .* checks a download against them\.",
)
_NUMBER = r"([-+\d,.e]+|nan|-?inf)"
_EARLIER_ROW = re.compile(
    rf"\| ((Checkpoint|Constants set) \| `[^`]*`|Network \| nanochat, generation [\d-]+|Weights \| [\d,]+ \([\w ]+\)"
    rf"|(Layers|Width|Validation bits per byte|Validation loss|(?P<figure>`.*`)) \| {_NUMBER}|Context \| [\d,]+ tokens"
    r"|Heads \| \d+ for queries, \d+ for keys and values|Windows \| \w+, where S is [\d,]+ tokens) \|"
)

# Earlier cards have table rows with these raw keys of nanochat's training loop. An update takes those rows out.
_LOOP_STATE = ("`min_val_bpb`", "`smooth_train_loss`", "`total_training_time`")


@dataclass(frozen=True)
class ExistingCard:
    data: bytes
    parts: Sequence[Part]
    ours: set[int]  # places in `parts`
    written: Sequence[str]  # the digests of all the parts that we wrote, those that the user has deleted included
    is_unchanged: bool

    @property
    def has_our_text(self) -> bool:
        return any(self.parts[i].is_prose for i in self.ours)

    def table(self) -> str | None:
        """Our table of a nanochat model's figures. Only the card has them once the run is gone."""
        rows = [
            self.parts[i] for i in sorted(self.ours) if self.parts[i].text.startswith("|") and self.parts[i].is_prose
        ]
        rows = [row for row in rows if not any(f"| {key} |" in row.text for key in _LOOP_STATE)]
        return "\n".join([*TABLE_HEAD, *(row.text for row in rows)]) if rows else None


def existing_card(
    place: Destination, *, new: bytes | None = None, with_source_parts: bool = False
) -> ExistingCard | None:
    """`new` is the card that is to follow. `with_source_parts` counts the text of an earlier source's card as ours."""
    if place.sha256(README) is None:
        return None
    data, manifest = place.read(README), place.manifest
    parts = parts_of(data)
    if manifest and manifest.card == place.sha256(README):
        return ExistingCard(data, parts, set(range(len(parts))), digests(parts), True)
    if manifest and manifest.card_parts:
        groups = [manifest.card_parts["generated"], manifest.card_parts["from_source"] if with_source_parts else []]
        ours = {i for group in groups for i in matching(parts, group)}
        return ExistingCard(data, parts, ours, [*groups[0], *groups[1]], False)
    ours = _by_wording(parts, manifest) | _table_by_wording(parts, new) if manifest and manifest.card else set()
    return ExistingCard(data, parts, ours, (), False)


def _by_wording(parts: Sequence[Part], manifest: Manifest) -> set[int]:
    texts, options = [REVISION.sub("", part.text) for part in parts], manifest.options or {}
    titles = re.findall(r"(?m)^A tokenizer of [\d,]+ ids \((.*)\)(?:, with its model)?\.$", "\n".join(texts))
    literal = [f"# {title}" for title in titles[:1]]
    literal += [f"license: {options['license']}"] if "license" in options else []
    literal += [plain_markdown(options["description"])] if "description" in options else []
    patterns = (*_EARLIER_PARTS, *map(re.escape, literal))
    firsts = (next((i for i, text in enumerate(texts) if re.fullmatch(each, text)), None) for each in patterns)
    return {i for i in firsts if i is not None}


def _table_by_wording(parts: Sequence[Part], new: bytes | None) -> set[int]:
    """The rows of an older card's table that we wrote. A row that the new card lacks may be the user's, and stays."""
    texts = [part.text for part in parts]
    first = next((i for i, text in enumerate(texts) if text.startswith("| Checkpoint |")), 0)
    if tuple(texts[first - 2 : first]) != TABLE_HEAD:
        return set()
    ours = {first - 2, first - 1}
    for i in range(first, len(parts)):
        if not parts[i].follows_closely:
            break
        row = _EARLIER_ROW.fullmatch(texts[i])
        is_users = row and row["figure"] and new is not None and f"| {row['figure']} |".encode() not in new
        if row and (not is_users or row["figure"] in _LOOP_STATE):
            ours.add(i)
    return ours
