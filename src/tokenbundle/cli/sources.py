"""The arguments that describe a source, which every command that takes one has."""

import argparse

SOURCE = (
    "a folder that transformers saved, a tokenizer.json, a rank file, a Tekken, minbpe or SentencePiece file, a "
    "tokenizer.pkl or nanochat directory, a plain table, your own code as FILE.py:NAME, a bundle, hf://owner/name, "
    "or the word dendro or character"
)


def add_options(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("the tokenizer")
    group.add_argument(
        "--pattern",
        metavar="NAME|REGEX",
        help="how a rank file's text is split: gpt2, nanochat, cl100k, llama3, qwen, o200k, tekken, kimi; "
        "or the regex whose matches are a table's tokens",
    )
    group.add_argument("--split", metavar="RULE", help="how a table's text is cut: characters, bytes, words, longest")
    group.add_argument("--unk", metavar="TOKEN", help="a table's token for unknown text, which is otherwise an error")
    group.add_argument("--nfc", action="store_true", help="ranks: bring text to NFC before it is split")
    group.add_argument(
        "--special", action="append", metavar="TOKEN[=ID]", help="a control token; with no id, the next after the table"
    )
    group.add_argument("--special-tokens", metavar="FILE", help="the same: one a line, or a JSON list or object")
    for role, noun in (("bos", "that begins a text"), ("eos", "that ends a text"), ("pad", "to pad with")):
        group.add_argument(f"--{role}", metavar="TOKEN", help=f"the token {noun}")
    for role in ("bos", "eos"):
        action = argparse.BooleanOptionalAction
        group.add_argument(f"--add-{role}", action=action, help=f"whether a plain call adds {role.upper()}")
    group.add_argument("--chat-template", metavar="FILE|chatml", help="the Jinja template for chats")
    group.add_argument("--no-dummy-prefix", action="store_true", help="SentencePiece: put no space before a text")


def add_bundle_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--code",
        action=argparse.BooleanOptionalAction,
        help="whether the bundle has our tokenizer class; by default, not if transformers already loads the source",
    )
    command.add_argument("--license", metavar="ID", help="for the model card, such as apache-2.0")


def add_trust(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--trust-remote-code",
        action="store_true",
        help="run the code of a source, model or repo, even if it is not ours",
    )


def add_corpus(command: argparse.ArgumentParser) -> None:
    command.add_argument("--corpus", action="append", default=[], metavar="FILE", help="also compare ids on this text")
    command.add_argument("--field", default="text", help="the corpus's text field (default: text)")


def add_reference(command: argparse.ArgumentParser) -> None:
    summary = "the function from text to ids that training called; the tokenizer must give its ids"
    command.add_argument("--reference", metavar="FILE.py:NAME", help=summary)
