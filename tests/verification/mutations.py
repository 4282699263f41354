"""Mechanical changes to a repo: each drops, swaps or alters one element of one part, chosen at random.

A mutation takes the folder and a random generator, and may give texts that help to find a witness. One that does not
apply raises LookupError.
"""

import base64
import json
import re
from contextlib import contextmanager

from planting import edited
from sentencepiece import sentencepiece_model_pb2

MUTATIONS = []  # each with the file that it changes, and the parts that a finding may name for it
FLAGS = ("lstrip", "rstrip", "single_word", "normalized", "special")


def mutation(file, *parts):
    def register(function):
        MUTATIONS.append((function, file, parts))
        return function

    return register


def steps_of(stage):
    if not stage:
        return []
    inner = next((value for key, value in stage.items() if stage["type"] == "Sequence" and key != "type"), None)
    return [stage] if inner is None else [step for each in inner for step in steps_of(each)]


def ordinary_names(stock):
    vocab, added = stock["model"]["vocab"], {token["content"] for token in stock["added_tokens"]}
    return [name for name in (vocab if isinstance(vocab, dict) else [name for name, _ in vocab]) if name not in added]


def merges_of(stock):
    model = stock["model"]
    model["merges"] = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    return model["merges"]


def flip(step, rng, keys=None):
    key = rng.choice([key for key, value in step.items() if isinstance(value, bool) and key in (keys or step)])
    step[key] = not step[key]


def changed_regex(pattern, rng):
    edits = [
        (r"\|[^|()]+(?=[|)])", [""]),  # a branch
        (r"(?<=[{,])\d(?=[,}])", ["1", "2", "3", "4"]),
        (r"(?<=[]} ])[+*?]", ["", "?", "+", "*"]),
        (r"\\p\{\w+\}", [r"\p{Ll}", r"\p{Lu}", r"\p{Nd}", r"\p{P}", "[a-zA-Z]", "[0-9]", r"\w"]),
        (r"\\[rn]", ["", r"\t"]),
        (r"\\s", [" ", r"[ \t\n]"]),
        (r"(?<=['|\[])[sdmtlvr]", ["", "x"]),
        (r"\(\?i:", ["(?:"]),
        (r"\(\?!\\S\)", ["", r"(?=\S)"]),
    ]
    regex, replacements = rng.choice(edits)
    found = rng.choice(list(re.finditer(regex, pattern)))
    return pattern[: found.start()] + rng.choice(replacements) + pattern[found.end() :]


@mutation("tokenizer.json", "table")
def swap_two_ids(stock, rng):
    one, other = rng.sample(ordinary_names(stock), 2)
    if isinstance(vocab := stock["model"]["vocab"], list):
        for entry in vocab:
            entry[0] = {one: other, other: one}.get(entry[0], entry[0])
    else:
        vocab[one], vocab[other] = vocab[other], vocab[one]


@mutation("tokenizer.json", "table")
def respell_a_token(stock, rng):
    name, model = rng.choice(ordinary_names(stock)), stock["model"]
    if isinstance(model["vocab"], list):
        next(entry for entry in model["vocab"] if entry[0] == name)[0] += "q"
        return
    model["vocab"][name + "qz"] = model["vocab"].pop(name)
    if "merges" in model:
        model["merges"] = [pair for pair in merges_of(stock) if name not in (*pair, "".join(pair))]


@mutation("tokenizer.json", "merges")
def drop_a_merge(stock, rng):
    merges_of(stock).remove(rng.choice(stock["model"]["merges"]))


@mutation("tokenizer.json", "merges")
def swap_two_merges(stock, rng):
    """Two that are close in rank, and compete for a token."""
    merges = merges_of(stock)
    i = rng.randrange(len(merges))
    j = min(
        (j for j, pair in enumerate(merges) if pair[0] == merges[i][1] and j != i), key=lambda j: abs(j - i), default=i
    )
    merges[i], merges[j] = merges[j], merges[i]
    return ["".join([*merges[j], merges[i][1]])]


@mutation("tokenizer.json", "merges")
def move_a_merge(stock, rng):
    merges = merges_of(stock)
    merges.insert(rng.randrange(len(merges)), merges.pop(rng.randrange(len(merges))))


@mutation("tokenizer.json", "scores")
def alter_a_score(stock, rng):
    if not isinstance(stock["model"]["vocab"], list):
        raise LookupError
    rng.choice(stock["model"]["vocab"][3:])[1] += rng.choice((-8, -3, -1, 1, 3))


@mutation("tokenizer.json", "model settings")
def alter_a_setting(stock, rng):
    model = stock["model"]
    options = {"ignore_merges": False, "dropout": 0.1, "end_of_word_suffix": "</w>"} if "merges" in model else {}
    options |= (
        {"max_input_chars_per_word": 12, "unk_token": "[PAD]", "continuing_subword_prefix": "#"}
        if "max_input_chars_per_word" in model
        else {}
    )
    options |= {"unk_id": 1} if "unk_id" in model else {}
    model.update([rng.choice(list(options.items()))])


@mutation("tokenizer.json", "normaliser")
def add_a_normaliser(stock, rng):
    rare = chr(rng.choice([rng.randrange(0xA0, 0x3000), rng.randrange(0x1F300, 0x1F600)]))
    word = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=4))
    steps = [{"type": name} for name in ("NFC", "NFD", "NFKC", "Lowercase", "StripAccents", "Nmt")]
    steps += [{"type": "Strip", "strip_left": side, "strip_right": not side} for side in (False, True)]
    patterns = [{"String": rare}, {"String": word}, {"String": "\r\n"}, {"Regex": "\n{3,}"}, {"Regex": " {5,}"}]
    steps += [{"type": "Replace", "pattern": pattern, "content": "x"} for pattern in patterns]
    stock["normalizer"] = {"type": "Sequence", "normalizers": [*steps_of(stock["normalizer"]), rng.choice(steps)]}
    return [rare, word]


@mutation("tokenizer.json", "normaliser")
def drop_or_alter_a_normaliser(stock, rng):
    step = rng.choice(steps_of(stock["normalizer"]))
    if step["type"] == "BertNormalizer":
        flip(step, rng)
    else:
        stock["normalizer"] = None


@mutation("tokenizer.json", "split pattern")
def alter_the_pattern(stock, rng):
    step = rng.choice([step for step in steps_of(stock["pre_tokenizer"]) if "pattern" in step])
    step["pattern"]["Regex"] = changed_regex(step["pattern"]["Regex"], rng)


MUTATIONS += MUTATIONS[-1:]


@mutation("tokenizer.json", "split pattern")
def drop_or_alter_a_split(stock, rng):
    steps = steps_of(stock["pre_tokenizer"])
    step, kind = rng.choice(steps), rng.randrange(4)
    if kind == 0:
        steps.remove(step)
    elif kind == 1:
        flip(step, rng)
    elif kind == 2:
        steps.insert(0, rng.choice([{"type": "Digits", "individual_digits": True}, {"type": "Punctuation"}]))
    else:
        steps[steps.index(step)] = {"type": "Whitespace"} if len(step) == 1 else step | {"behavior": "MergedWithNext"}
    stock["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}


@mutation("tokenizer.json", "added tokens")
def flip_a_flag(stock, rng):
    flip(rng.choice(stock["added_tokens"]), rng, FLAGS)


@mutation("tokenizer.json", "added tokens")
def drop_swap_or_respell_an_added_token(stock, rng):
    tokens, kind = stock["added_tokens"], rng.randrange(3)
    one, other = rng.choice(tokens), rng.choice(tokens)
    if kind == 0:
        tokens.remove(one)
    elif kind == 1:
        one["content"], other["content"] = other["content"], one["content"]
    else:
        one["content"] = one["content"].swapcase()


@mutation("tokenizer.json", "framing")
def alter_the_framing(stock, rng):
    step = rng.choice([step for step in steps_of(stock["post_processor"]) if step["type"] != "ByteLevel"])
    if "cls" in step:
        step[rng.choice(("cls", "sep"))] = rng.choice([["<pad>", 1], step["cls"], step["sep"]])
        return
    items, kind = step[rng.choice(("single", "single", "pair"))], rng.randrange(4)
    markers = [item for item in items if "SpecialToken" in item]
    if kind == 0:
        items.remove(rng.choice(markers))
    elif kind == 1:
        items.insert(rng.choice((0, len(items))), rng.choice(markers))
    elif kind == 2:
        items.reverse()
    else:
        rng.choice(list(step["special_tokens"].values()))["ids"][0] += 1


@mutation("tokenizer.json", "decoder")
def alter_the_decoder(stock, rng):
    steps, kind = steps_of(stock["decoder"]), rng.randrange(3)
    if kind == 0:
        stock["decoder"] = None
    elif kind == 1:
        flip(rng.choice(steps), rng)
    else:
        more = [
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            {"type": "Replace", "pattern": {"String": " ."}, "content": "."},
        ]
        stock["decoder"] = {"type": "Sequence", "decoders": [*steps, rng.choice(more)]}


@mutation("vocab.json", "table")
def swap_two_ids_in_the_older_file(vocab, rng):
    one, other = rng.sample(sorted(vocab), 2)
    vocab[one], vocab[other] = vocab[other], vocab[one]


@mutation("merges.txt", "merges")
def drop_a_line(lines, rng):
    lines.remove(rng.choice(lines[1:-1]))


@mutation("tokenizer/ranks.tiktoken", "table")
def swap_two_ranks(lines, rng):
    i, j = rng.sample(range(len(lines) - 1), 2)
    (one, i_rank), (other, j_rank) = lines[i].split(), lines[j].split()
    lines[i], lines[j] = f"{other} {i_rank}", f"{one} {j_rank}"
    return [base64.b64decode(token).decode("utf-8", "ignore") for token in (one, other)]


@mutation("tokenizer/encoding.json", "split pattern")
@mutation("tokenizer/bpe.json", "split pattern")
def alter_the_saved_pattern(state, rng):
    state["pattern"] = changed_regex(state["pattern"], rng)


@mutation("tokenizer.model", "table")
def swap_two_pieces(model, rng):
    one, other = rng.sample([piece for piece in model.pieces if piece.type == piece.NORMAL], 2)
    one.piece, other.piece = other.piece, one.piece


@mutation("tokenizer.model", "scores")
def alter_a_pieces_score(model, rng):
    piece = rng.choice([piece for piece in model.pieces if piece.type == piece.NORMAL])
    piece.score *= rng.choice((0.1, 0.7, 1.5, 4))


@mutation("tokenizer.model", "normaliser")
def alter_its_normaliser(model, rng):
    spec, name = (
        model.normalizer_spec,
        rng.choice(("add_dummy_prefix", "remove_extra_whitespaces", "precompiled_charsmap")),
    )
    setattr(spec, name, b"" if name == "precompiled_charsmap" else not getattr(spec, name))


def changed_template(template, rng):
    filters = ["trim", "lower", "e", "truncate(300)", r"replace('\n\n', '\n')", "replace('  ', ' ')"]
    edits = [
        (
            r"""(?<![.\w])(\w+\['(content|text)'\]|\w+\.(content|text))(?=\s*(\+|-?}}))""",
            [rf"(\g<0> | {each})" for each in filters],
        ),
        (r"\\n|\n(?=[^ {])", ["", " ", r"\g<0>\g<0>"]),
        (r"(?<=[ -]if )[^%]+?(?= -?%})", [r"not (\g<0>)", "true", "false", r"(\g<0>) and messages | length < 4"]),
        (r"loop\.(first|last|index0)", ["loop.first", "loop.last", "loop.index"]),
        (r"(?<= in )\w*messages(?= -?%})", [r"\g<0>[-6:]", r"\g<0>[1:]", r"\g<0>[:20]"]),
        (r"<[|｜][\w▁]+[|｜]>", ["", r"\g<0> ", r"\g<0>\g<0>"]),
        (r"\b(user|assistant|system|tool)\b", ["user", "assistant", "System"]),
        (r"(?<=[a-z] )[a-z]{4,}(?= [a-z])", ["", "word"]),
        (r"(?<={[{%])-|-(?=[}%]})", [""]),
        (r" == ", [" != "]),
    ]
    regex, replacements = rng.choice(edits)
    found = rng.choice(list(re.finditer(regex, template)))
    return template[: found.start()] + found.expand(rng.choice(replacements)) + template[found.end() :]


@mutation("chat_template.jinja", "template")
def alter_the_template(lines, rng):
    lines[:] = changed_template("\n".join(lines), rng).split("\n")


MUTATIONS += MUTATIONS[-1:] * 3


@mutation("tokenizer_config.json", "template")
def alter_the_template_in_the_config(config, rng):
    config["chat_template"] = changed_template(config["chat_template"], rng)


@mutation("tokenizer_config.json", "markers")
@mutation("special_tokens_map.json", "markers")
def alter_a_role(config, rng):
    role = rng.choice([key for key in config if re.fullmatch("(bos|eos|pad|unk)_token", key)])
    others = [config[key] for key in config if key.endswith("_token") and not isinstance(config[key], bool)]
    config[role] = rng.choice([*others, *config.get("additional_special_tokens", ())[:2], "<|other|>"])


@mutation("tokenizer_config.json", "added tokens")
def alter_a_listed_token(config, rng):
    flip(rng.choice(list(config["added_tokens_decoder"].values())), rng, FLAGS[:3])


@mutation("tokenizer_config.json", "framing")
def flip_what_a_call_adds(config, rng):
    key = rng.choice(("add_bos_token", "add_eos_token"))
    config[key] = not config.get(key)


@mutation("tokenizer_config.json", "split pattern", "normaliser", "added tokens", "decoder")
def flip_an_option(config, rng):
    key = rng.choice(("add_prefix_space", "do_lower_case", "split_special_tokens", "clean_up_tokenization_spaces"))
    config[key] = not config.get(key)


@mutation("added_tokens.json", "added tokens")
def swap_two_added_ids(ids, rng):
    one, other = rng.sample(sorted(ids), 2)
    ids[one], ids[other] = ids[other], ids[one]


@mutation("config.json", "markers")
@mutation("generation_config.json", "markers")
def alter_an_id(config, rng):
    key = rng.choice([key for key in config if re.fullmatch("(bos|eos|pad)_token_id", key)])
    ids = config[key] if isinstance(config[key], list) else [config[key]]
    ids[0] = rng.choice((ids[0] + 1, abs(ids[0] - 1), 300, 999_999))
    config[key] = ids if isinstance(config[key], list) else ids[0]


@contextmanager
def opened(path):
    """The content of a file, which is written back: JSON, a SentencePiece model, or lines."""
    if path.suffix == ".json":
        json.loads(path.read_bytes())
        with edited(path) as content:
            yield content
    elif path.suffix == ".model":
        yield (model := sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes()))
        path.write_bytes(model.SerializeToString())
    else:
        yield (lines := path.read_text("utf-8").split("\n"))
        path.write_text("\n".join(lines), "utf-8")
