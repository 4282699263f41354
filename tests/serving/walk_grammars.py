"""Runs the manual's example on each bundle, and prints both libraries' random walks through a pattern, as ids."""

import functools
import json
import random
import re
import sys
from pathlib import Path

import llguidance.torch
import numpy as np
import xgrammar

PAGE = Path(__file__).parents[2] / "docs/running.md"
EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[-1]


def walk(fill, accept, tokenizer, rng):
    """A control token is taken whenever it is allowed."""
    ids, mask = [], xgrammar.allocate_token_bitmask(1, len(tokenizer))
    while tokenizer.eos_token_id not in ids:
        fill(mask)
        allowed = np.unpackbits(mask.numpy().view(np.uint8), bitorder="little")[: len(tokenizer)].nonzero()[0].tolist()
        ids.append(rng.choice(sorted(set(allowed) & set(tokenizer.all_special_ids)) or allowed))
        assert accept(ids[-1]), ids
    return ids[:-1]


def walks(repo, pattern):
    exec(EXAMPLE, names := {"repo": repo})
    tokenizer, rng = names["tokenizer"], random.Random(0)
    compiled = xgrammar.GrammarCompiler(names["for_xgrammar"]).compile_regex(pattern)
    for _ in range(20):
        first = xgrammar.GrammarMatcher(compiled)
        yield walk(first.fill_next_token_bitmask, first.accept_token, tokenizer, rng)
        second = llguidance.LLMatcher(names["for_llguidance"], llguidance.LLMatcher.grammar_from_regex(pattern))
        fill = functools.partial(llguidance.torch.fill_next_token_bitmask, second)
        yield walk(fill, second.consume_token, tokenizer, rng)


if __name__ == "__main__":
    pattern, *repos = sys.argv[1:]
    print(json.dumps([list(walks(repo, pattern)) for repo in repos]))
