"""What the outside libraries make of one file of a repo. Nothing here comes from tokenbundle.

Each `view` gives a function from a text, or a chat as JSON, to all that can be observed of it.
"""

import json
import random

import tiktoken
from originals import first_ranks
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, GenerationConfig
from transformers.utils.chat_template_utils import render_jinja_template
from vocabularies import DOCUMENTS

ODD = [
    "é e\u0301 ﬁ ① Ａ 中文 ÄB",
    " a",
    "a ",
    "a\r\nb",
    "a\n\n\n\nb",
    "a" + " " * 9 + "b",
    "\x00\x7f\u200b",
    "a . b 's",
    "WE'LL they've",
]
TOOLS = [
    {
        "type": "function",
        "function": {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}},
    }
]


def tried(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return type(error).__name__


def of_library(library):
    splitting = Tokenizer.from_str(library.to_str())
    splitting.encode_special_tokens = True

    def observe(text):
        ids, pair = library.encode(text).ids, library.encode(text, text)
        return ids, pair.ids, splitting.encode(text).ids, library.decode(ids)

    return observe


def of_stock_file(folder):
    return of_library(Tokenizer.from_file(str(folder / "tokenizer.json")))


def of_older_files(folder):
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
    return of_library(library)


def of_ranks(folder):
    (state,) = (json.loads(path.read_bytes()) for path in folder.glob("tokenizer/*.json"))
    ranks = first_ranks(folder / "tokenizer/ranks.tiktoken", None)
    return tiktoken.Encoding("", pat_str=state["pattern"], mergeable_ranks=ranks, special_tokens={}).encode_ordinary


def of_class(folder):
    """A chat is rendered. A text that is a token also shows which roles that has."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    roles = {role: name for role, name in tokenizer.special_tokens_map.items() if isinstance(name, str)}

    def observe(text):
        if text.startswith(('[{"role"', '{"messages"')):
            return rendered(text, tokenizer.chat_template, roles)
        ids = tokenizer.encode(text)
        return ids, tokenizer.decode(ids), [role for role, name in roles.items() if name == text]

    return observe


def rendered(text, template, variables):
    case = json.loads(text)
    case = {"messages": case} if isinstance(case, list) else case
    options = variables | {"return_assistant_tokens_mask": "endgeneration" in template} | case
    chat = [options.pop("messages")]
    return [
        tried(render_jinja_template, chat, chat_template=template, **options | {"add_generation_prompt": prompt})
        for prompt in (False, True)
    ]


def of_table_of_roles(name):
    """For a file that only gives tokens a role or an id."""

    def view(folder):
        content = json.loads((folder / name).read_bytes())
        named = {key: value["content"] if isinstance(value, dict) else value for key, value in content.items()}
        return lambda text: (named.get(text), [key for key, value in named.items() if value == text])

    return view


def of_model_config(name):
    """A finding shows the id, where no token has it."""

    def view(folder):
        config = GenerationConfig.from_dict(json.loads((folder / name).read_bytes()))
        stated = {role: getattr(config, f"{role}_token_id") for role in ("bos", "eos", "pad")}
        return lambda i: [role for role, ids in stated.items() if i in (ids if isinstance(ids, list) else [ids])]

    return view


VIEWS = {
    "tokenizer.json": of_stock_file,
    **dict.fromkeys(("vocab.json", "merges.txt"), of_older_files),
    **dict.fromkeys(("tokenizer/ranks.tiktoken", "tokenizer/encoding.json", "tokenizer/bpe.json"), of_ranks),
    "tokenizer.model": lambda folder: SentencePieceProcessor(str(folder / "tokenizer.model")).encode,
    **dict.fromkeys(("chat_template.jinja", "tokenizer_config.json"), of_class),
    **{name: of_table_of_roles(name) for name in ("special_tokens_map.json", "added_tokens.json")},
    **{name: of_model_config(name) for name in ("config.json", "generation_config.json")},
}


def random_chats(count):
    rng = random.Random(1)
    for _ in range(count):
        chat = [{"role": "system", "content": "Be kind."}] * rng.randint(0, 1)
        for turn in range(rng.choice((1, 2, 3, 4, 8, 24))):
            text = rng.choice(DOCUMENTS)
            chat.append(
                {"role": ("user", "assistant")[turn % 2], "content": text[rng.randrange(50) :][: rng.choice((20, 400))]}
            )
        yield json.dumps(chat)
        call = {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}],
        }
        yield json.dumps({"messages": [*chat[:1], call, {"role": "tool", "content": " 4 "}], "tools": TOOLS})


def candidates(folder, file, hints, *, is_chat, accepts_tools):
    """Where to look for a witness: the mutation's own texts, each token, prose, and tokens that follow each other."""
    if file in ("config.json", "generation_config.json"):
        content = json.loads((folder / file).read_bytes())
        return [
            i for key, ids in content.items() if key.endswith("_id") for i in (ids if isinstance(ids, list) else [ids])
        ]
    if is_chat:
        return [chat for chat in random_chats(30) if accepts_tools or chat[0] == "["]
    if (folder / "tokenizer.json").exists():
        library = Tokenizer.from_file(str(folder / "tokenizer.json"))
        words = [library.decode([i]).removeprefix("##") for i in range(library.get_vocab_size())]
        added = [token.content for token in library.get_added_tokens_decoder().values()]
        hints = [text for hint in hints for text in (hint, library.decoder.decode([hint]))]
    else:
        library = SentencePieceProcessor(str(folder / "tokenizer.model"))
        words, added = [library.decode([i]) for i in range(library.get_piece_size())], ["<s>", "</s>", "<unk>"]
    rng, lines = random.Random(2), "\n".join(DOCUMENTS[:12]).split("\n\n")
    marked = [form.format(name) for name in added for form in ("{}", "a{}b", "a {} b")]
    mixed = ["".join(rng.choices(words, k=40)) for _ in range(100)]
    return [*hints, *ODD, *marked, *lines, *mixed, *(" ".join(words[at : at + 50]) for at in range(0, len(words), 50))]
