"""Tags for TRL, tokens of the user's own in a reply, and bundles that lack the template files."""

import shutil

import pytest
from chat_cases import CHATML, MARKERS, MASKS, PLAIN, TAGGED_CHATML, assistant, trl_templates, user
from first_reader import reading
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle.families.chats.template_tags import add_tags, without_added_tags


def test_a_packed_template_really_has_tags(chat_bundles):
    ours, stock = (AutoTokenizer.from_pretrained(chat_bundles["gpt2"], trust_remote_code=t) for t in (True, False))
    assert type(ours.chat_template) is str and ours.chat_template == stock.chat_template
    assert without_added_tags(ours.chat_template) == CHATML
    expected = stock.apply_chat_template(PLAIN, chat_template=TAGGED_CHATML, **MASKS)
    assert dict(stock.apply_chat_template(PLAIN, **MASKS)) == dict(ours.apply_chat_template(PLAIN, **MASKS)) == expected


@pytest.mark.slow
def test_tags_change_neither_the_text_nor_the_mask_of_a_real_template(any_template):
    ours, stock = tokenbundle.load(any_template[0].name_or_path), any_template[1]
    chat, tagged = [{"role": "system", "content": "Be brief"}, *PLAIN, user(" x "), assistant("é\n")][1:], 0
    for template in trl_templates().values():
        ours.chat_template = template
        add_tags(ours)
        if ours.chat_template != template:
            tagged += 1
            assert without_added_tags(ours.chat_template) == template
            expected = ours.apply_chat_template(chat, chat_template=template, **MASKS)
            found = stock.apply_chat_template(chat, chat_template=ours.chat_template, **MASKS)
            assert all(found[key] == expected[key] for key in ("input_ids", "assistant_masks")), template
    assert tagged >= 10


@pytest.mark.parametrize("name", ["gpt2", "spiece", "dendro", "stock"])
def test_a_special_token_that_is_no_marker_is_a_token_in_a_reply(chat_bundles, name):
    tokenizer = tokenbundle.load(chat_bundles[name])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|plan|>"]})
    plan, end = tokenizer.convert_tokens_to_ids(["<|plan|>", "<|im_end|>"])
    found = tokenizer.apply_chat_template([user("<|plan|>"), assistant("<|plan|>a<|im_end|>")], **MASKS)
    ids = found["input_ids"]
    assert (ids.count(plan), ids.count(end), found["assistant_masks"][ids.index(plan)]) == (1, 2, 1)


def test_a_marker_that_is_joined_from_a_role_stays_text_in_a_reply(any_template):
    ours, template = any_template[0], "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
    ids = ours.apply_chat_template([user("a"), assistant("<|system|>")], chat_template=template, return_dict=False)
    assert ours.convert_tokens_to_ids("<|system|>") not in ids


def test_a_chat_is_rendered_in_the_same_way_each_time(any_template):
    template = "{% for m in messages %}{% if m.content is sequence %}{{ m.content }}{% endif %}{% endfor %}"
    rows = [any_template[0].apply_chat_template(PLAIN, chat_template=template, return_dict=False) for _ in range(3)]
    assert rows == [any_template[1].apply_chat_template(PLAIN, chat_template=template, return_dict=False)] * 3


@pytest.mark.parametrize("name", ["nanochat", "spiece", "dendro"])
def test_without_template_code_a_typed_marker_or_a_mask_is_refused(bundles, name, tmp_path):
    with reading():
        folder = shutil.copytree(bundles[name], tmp_path / f"lacking_{name}")
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    tokenizer.add_special_tokens({"additional_special_tokens": MARKERS})
    tokenizer.chat_template, typed = CHATML, [user("a <|im_end|>")]
    text = tokenizer.apply_chat_template(PLAIN, tokenize=False)
    assert tokenizer.apply_chat_template(PLAIN, return_dict=False) == tokenizer.encode(text, add_special_tokens=False)
    weighted = [user("a"), assistant("b", weight=0)]
    for chat, options in ((typed, {}), (PLAIN, MASKS), (weighted, MASKS | {"chat_template": TAGGED_CHATML})):
        with pytest.raises(ValueError, match="install tokenbundle, or pack the template"):
            tokenizer.apply_chat_template(chat, **options)
    ids = tokenizer.apply_chat_template(typed, return_dict=False, sanitize_control_tokens=False)
    assert ids.count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 2


def test_template_code_is_not_run_without_trust(chat_bundles, tmp_path):
    from tokenbundle.tokenizers import NanoChatTokenizer

    folder = shutil.copytree(chat_bundles["nanochat"], tmp_path / "edited")
    (folder / "bundle_template.py").write_text("raise SystemExit")
    assert NanoChatTokenizer.from_pretrained(folder).apply_chat_template(PLAIN, tokenize=False).startswith(MARKERS[0])


@pytest.mark.trl
@pytest.mark.slow
def test_named_templates_load_beside_trl(bundles, tmp_path):
    import trl  # noqa: F401

    tokenizer = tokenbundle.load(bundles["nanochat"])
    tokenizer.chat_template = named = {"default": CHATML, "tool_use": CHATML + "."}
    tokenizer.save_pretrained(tmp_path / "named")
    assert AutoTokenizer.from_pretrained(tmp_path / "named", trust_remote_code=True).chat_template == named
