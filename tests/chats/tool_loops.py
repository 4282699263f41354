"""A tool loop with any template. The stock class, rendering the whole chat, says what the text has to be."""

import random

from chat_cases import assistant, user

SCHEMA = {"type": "object", "properties": {"word": {"type": "string", "description": "Which"}}, "required": ["word"]}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks a word up", "parameters": SCHEMA}}]
FORMS = [("tool", dict), ("tool", str), ("user", None), ("user", list)]


def script(role, form):
    """Five replies, each with what follows it. A template with no tool role gets the results from the user."""
    turns = []
    for turn in range(5):
        if role == "user" or turn == 2:
            turns.append([assistant(f"Reply number {turn}"), user(f"Outcome {turn}")])
            continue
        arguments = {"word": f"word{turn}"} if form is dict else f'{{"word": "word{turn}"}}'
        call = {"id": f"abcdefgh{turn}", "type": "function", "function": {"name": "look", "arguments": arguments}}
        result = {"role": "tool", "name": "look", "tool_call_id": call["id"], "content": f"Outcome {turn}"}
        turns.append([assistant("", tool_calls=[call]), result])
    chat = [user("Begin"), *(message for turn in turns for message in turn)]
    return [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in chat] if form is list else chat


def script_for(stock, template):
    """The first form of the loop that the template writes whole, and its options. None if there is none."""
    for role, form in FORMS:
        chat, options = script(role, form), {"tools": TOOLS} if role == "tool" else {}
        try:
            text = stock.apply_chat_template(chat, chat_template=template, tokenize=False, **options)
        except Exception:
            continue
        if all(word in text for word in ("Outcome 0", "Outcome 4", "number 2", "word4" if options else "Begin")):
            return chat, options
    return None


def oddly_split(tokenizer, text, rng):
    """Ids that spell the text, but not as the tokenizer would."""
    ids, added = [], tokenizer.added_tokens_decoder
    for i in tokenizer.encode(text, add_special_tokens=False):
        name = tokenizer.convert_ids_to_tokens(i)
        ids += [i] if i in added or rng.random() < 0.3 else tokenizer.convert_tokens_to_ids(list(name))
    return ids


def trained_text(tokenizer, chat, index, options):
    """What the model writes for one reply: its span of the mask, without the white space behind the last marker."""
    only = [{**message, "weight": int(at == index)} for at, message in enumerate(chat)]
    found = tokenizer.apply_chat_template(only, return_dict=True, return_assistant_tokens_mask=True, **options)
    ids = [i for i, flag in zip(found["input_ids"], found["assistant_masks"], strict=True) if flag]
    return tokenizer.decode(ids, clean_up_tokenization_spaces=False).rstrip()


def run_loop(ours, stock, chat, options, seed):
    """Holds each turn to the prefix and to the stock text, and gives the ids at the end."""
    rng, messages, options = random.Random(seed), chat[:1], {"add_generation_prompt": True, **options}
    ids = ours.apply_chat_template(messages, return_dict=False, **options)
    for index in range(1, len(chat), 2):
        written = trained_text(ours, chat[: index + 2], index, options)
        sampled = oddly_split(stock, written, rng)
        messages += [ours.parse_reply(sampled, prompt=ids), chat[index + 1]]
        appended = ours.ids_to_append(ids + sampled, messages, **options)
        ids += sampled + appended
        assert ours.apply_chat_template(messages, return_dict=False, **options) == ids
        whole = stock.apply_chat_template(
            chat[: index + 2], chat_template=ours.chat_template, tokenize=False, **options
        )
        found = written + stock.decode(appended, clean_up_tokenization_spaces=False)
        assert whole.endswith(found), (index, found, whole[-len(found) :])
    return ids
