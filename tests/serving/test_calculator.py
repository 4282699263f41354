"""The calculator. Each result in `RESULTS` is what nanochat's `use_calculator` gave, at its commit 92d63d4."""

import random
import warnings

import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel
from vocabularies import CONTROLS, encoding_of, trained_ranks, write_pickle

import tokenbundle
from tokenbundle.remote.bundle_chat import calculate

BOS, USER, USER_END, ASSISTANT, END, PYTHON, PYTHON_END, OUTPUT, OUTPUT_END = range(900, 909)
RESULTS = {
    "12*34": "408",
    " 1,000 + 2,500 ": "3500",
    "48/2": "24.0",
    "1/3": "0.3333333333333333",
    ".1+.2": "0.30000000000000004",
    "-7//2": "-4",
    "2*(3+4)--1": "15",
    "5-5": "0",
    "-0.": "-0.0",
    "00": "0",
    "1/100000": "1e-05",
    "99999999999*99999999999": "9999999999800000000001",
    "10000000000.*10000000000": "1e+20",
    "9" * 400 + ".": "inf",
    "1+" * 900 + "1": "901",
    "(1,2)": "12",
    "()": "()",
    "...": "Ellipsis",
    "'strawberry'.count('r')": "3",
    '"Mississippi".count("ss")': "2",
    "'Banana'.lower().count('b')": "1",
    "'a, b'.count(',')": "4",
    "'a b a'.split().count('a')": "2",
    "'ab' 'ab'.count('ba')": "1",
    "b'aa'.count(97)": "2",
    "' '.join('abc').count(' ')": "2",
    "'a.count(b'": "a.count(b",
    "not 'a'.count('b')": "True",
    "'a'.count('b') and unknown": "0",
    "'a'.count('b') or ''": "",
    "'yes' if 'a'.count('a') else unknown": "yes",
    "'a' in 'a.count('": "True",
}
REFUSED = [
    *("", " ", ",", "2**3", "2*,*3", "2* *3", "1/0", "1//0.", "07", "1 2", "1+", "(1", "2(3)", "1.2.3", "7%2", "1e3"),
    *("1=1", "1<2", "1\n", "\t1", "１+１", "x", "abs(1)", "$5", "9" * 400 + "/1", "(" * 300 + "1" + ")" * 300),
    *("'a'.upper()", "'a'.count('a')+1", "'a-b'.count('a')", "'é'.count('e')", "'a'.count(1)", "'a'.count()"),
    *("'a'.count ('a')", "word.count('a')", "len('a'.count('a'))", "'a'.count('a", "'a'.count('a') and None"),
    *(
        "'direct'.count('r')",
        "'PROFILE'.count('f')",
        "'opening'.count('n')",
        "'medieval'.count('e')",
        "'a__'.count('_')",
    ),
    *("''.__class__.count('a')", "'a'.count('a').count('a')", "'a'.index('b') or 'a'.count('a')"),
]
RESULTS |= dict.fromkeys(REFUSED)


def test_results_and_refusals_are_nanochats():
    assert {expression: calculate(expression) for expression in RESULTS} == RESULTS


def by_python(expression):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return str(eval(expression, {"__builtins__": {}}))
        except (SyntaxError, TypeError, ArithmeticError):
            return None


def test_arithmetic_is_pythons():
    rng, symbols = random.Random(0), [*"0123456789" * 2, *"+-*/.() ", "//", "()"]
    expressions = {"".join(rng.choices(symbols, k=rng.randrange(1, 10))) for _ in range(5000)}
    expected = {expression: by_python(expression) for expression in expressions if "**" not in expression}
    assert {expression: calculate(expression) for expression in expected} == expected
    assert sum(result is not None for result in expected.values()) > 1000


@pytest.mark.parametrize(
    "expression",
    [
        "9" * 2001,
        "'1'.zfill(9999999999).count('0')",
        "'aaaaaaaaaa'.join(" * 20 + "'aa'" + ")" * 20 + ".count('a')",
        "(x for x in 'a.count(').gi_frame",
        "'a'.encode('idna').count(97)",
    ],
)
def test_what_could_grow_or_reach_outside_is_refused(expression):
    assert calculate(expression) is None


@pytest.fixture
def tokenizer(bundles, engine):
    return AutoTokenizer.from_pretrained(bundles["nanochat"], trust_remote_code=True)


def encoded(text):
    return encoding_of(trained_ranks()).encode_ordinary(text)


def call(expression):
    return [PYTHON, *encoded(expression), PYTHON_END]


def output(result):
    return [] if result is None else [OUTPUT, *encoded(result), OUTPUT_END]


@pytest.mark.slow
def test_the_forced_ids_are_the_results_between_their_markers(tokenizer):
    calculator = tokenizer.calculator()
    for expression, result in RESULTS.items():
        assert calculator.forced_ids([ASSISTANT, *call(expression)]) == output(result), expression


@pytest.mark.parametrize(
    ("ids", "due"),
    [
        ([PYTHON, 49, PYTHON, 50, PYTHON_END], [OUTPUT, 50, OUTPUT_END]),  # A second start begins again.
        ([PYTHON, 49, PYTHON_END, OUTPUT, 49], [OUTPUT_END]),
        ([PYTHON, 49, PYTHON_END, OUTPUT, 49, OUTPUT_END], []),
        ([PYTHON, 49, PYTHON_END, OUTPUT, 50], []),
        ([PYTHON, 49, PYTHON_END, END], []),
        ([PYTHON, 49, PYTHON_END, PYTHON_END], []),
        ([PYTHON, 49, END, USER, USER_END, ASSISTANT, PYTHON_END], []),
        ([PYTHON, 49, 950, PYTHON_END], []),
        ([49, PYTHON_END], []),
        ([], []),
    ],
)
def test_only_a_part_that_has_just_closed_is_answered(tokenizer, ids, due):
    assert tokenizer.calculator().forced_ids(ids) == due


class Scripted(GPT2LMHeadModel):
    """Each row wants to say its script, which has no output parts. The last id of its prompt says which script."""

    def forward(self, input_ids, attention_mask=None, **options):
        result = super().forward(input_ids, **options)
        for logits, row in zip(result.logits, input_ids.tolist(), strict=True):
            start = row.index(ASSISTANT)
            said, is_output = 0, False
            for i in row[start + 2 :]:
                said += not (is_output or i == OUTPUT)
                is_output = i == OUTPUT or (is_output and i != OUTPUT_END)
            logits[-1, [*self.scripts[row[start + 1]], END][min(said, len(self.scripts[row[start + 1]]))]] = 100
        return result


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_k": 1, "temperature": 0.6}, {"num_beams": 2}])
def test_generate_answers_each_row_of_a_batch(tokenizer, options):
    model = Scripted(GPT2Config(vocab_size=960, n_positions=128, n_embd=4, n_layer=1, n_head=1)).eval()
    so, word = encoded(" so "), "'strawberry'.count('r')"
    model.scripts = [call("12*34") + so + call("1/8"), call("2**3") + so, so + call(word), so]
    expected = [call("12*34") + output("408") + so + call("1/8") + output("0.125"), call("2**3") + so]
    expected += [so + call(word) + output("3"), so]
    prompts = tokenizer.pad(
        {"input_ids": [[BOS, *[97] * row, ASSISTANT, row] for row in range(4)]},
        padding_side="left",
        return_tensors="pt",
    )
    options |= {"eos_token_id": END, "pad_token_id": BOS, "max_new_tokens": 60, "use_cache": False}
    out = model.generate(**prompts, logits_processor=[tokenizer.calculator()], **options)
    assert [row[6 : row.index(END)] for row in out.tolist()] == expected


def test_the_models_own_scores_are_left_as_they_were(tokenizer):
    scores = torch.ones(2, 909)
    found = tokenizer.calculator()(torch.tensor([[PYTHON, 49, PYTHON_END], [49, 49, 49]]), scores)
    assert scores.eq(1).all() and found[1].eq(1).all() and found[0].softmax(0)[OUTPUT] == 1


def test_a_vocabulary_without_the_markers_has_no_calculator(tmp_path):
    controls = {name: 900 + i for i, name in enumerate(CONTROLS[:5])}
    tokenizer = tokenbundle.load(write_pickle(tmp_path, encoding_of(trained_ranks(), controls=controls)))
    with pytest.raises(ValueError, match=r"no <\|python_start\|>"):
        tokenizer.calculator()
    assert tokenizer.parse_reply([97, END]) == {"role": "assistant", "content": "a"}
