"""The remote-code model against the plain formulas, and against itself under every way of feeding it."""

import copy

import pytest
import torch
from tiny_checkpoints import (
    BOS,
    FIRST,
    GENERATIONS,
    LATEST,
    VOCAB_SIZE,
    assert_close,
    needed_settings,
    random_ids,
    write_source,
    write_weights,
)
from transformers import DynamicCache

from tokenbundle.models import ModelOptions, find_checkpoint
from tokenbundle.models.loading import load_source
from tokenbundle.models.reference import reference_logits
from tokenbundle.remote.modeling_nanochat import CACHE_FIELD, NanoChatGPTForCausalLM, project

GREEDY = {"do_sample": False, "eos_token_id": BOS, "max_new_tokens": 12}
every_generation = pytest.mark.parametrize("model", GENERATIONS, indirect=True)


@pytest.fixture
def model(request, tmp_path):
    """The latest generation unless a test names another, with a window that short inputs exceed."""
    generation = getattr(request, "param", LATEST)
    settings = {} if generation == FIRST else {"short_window": 5} | needed_settings(generation)
    write_weights(write_source(tmp_path / "source", generation), tmp_path / "bundle", settings=settings)
    return NanoChatGPTForCausalLM.from_pretrained(tmp_path / "bundle")


def padded(rows, side):
    width = max(map(len, rows))
    ids, mask = torch.full((len(rows), width), BOS), torch.zeros(len(rows), width, dtype=torch.long)
    for index, row in enumerate(rows):
        place = slice(width - len(row), None) if side == "left" else slice(len(row))
        ids[index, place], mask[index, place] = row, 1
    return ids, mask


@pytest.mark.parametrize("generation", GENERATIONS)
def test_logits_equal_the_plain_formulas_past_both_windows(generation, tmp_path):
    folder = write_source(tmp_path / "source", generation)
    write_weights(folder, tmp_path / "bundle", settings=needed_settings(generation))
    source = load_source(find_checkpoint(folder, ModelOptions()), {})
    ids = random_ids(300)
    logits = NanoChatGPTForCausalLM.from_pretrained(tmp_path / "bundle")(ids).logits[0]
    assert logits.shape == (300, VOCAB_SIZE)
    assert_close(logits, reference_logits(source.tensors, source.network, ids[0].tolist(), range(300), None))


@pytest.mark.parametrize(("generation", "window"), [("2026-01-11", 1024), ("2026-03-09", 768), ("2026-03-14", 512)])
def test_a_short_layer_sees_its_window_and_no_further(generation, window, tmp_path):
    write_weights(write_source(tmp_path / "source", generation, sequence_len=2048), tmp_path / "bundle")
    model = NanoChatGPTForCausalLM.from_pretrained(tmp_path / "bundle")
    seen = []
    model.transformer.h[0].register_forward_hook(lambda module, inputs, output: seen.extend([inputs[0], output]))
    model(random_ids(1100))
    (gradient,) = torch.autograd.grad(seen[1][0, -1].sum(), seen[0])
    assert gradient[0].any(-1).nonzero().flatten().tolist() == list(range(1099 - window, 1100))


@every_generation
@pytest.mark.parametrize("sizes", [[1] * 20, [3, 1, 2, 14], [12, 8]])
def test_chunks_through_the_cache_give_the_same_logits(model, sizes):
    ids, cache, parts = random_ids(20), None, []
    for chunk in ids.split(sizes, 1):
        output = model(chunk, past_key_values=cache, use_cache=True)
        cache = output[CACHE_FIELD]
        parts.append(output.logits)
    assert_close(torch.cat(parts, 1), model(ids, use_cache=False).logits)


@every_generation
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_no_logit(model, side):
    rows = [random_ids(length, length)[0] for length in (17, 1, 9)]
    ids, mask = padded(rows, side)
    logits = model(ids, attention_mask=mask).logits
    assert logits.isfinite().all()
    for index, row in enumerate(rows):
        assert_close(logits[index, mask[index] == 1], model(row[None]).logits[0])


def test_padding_between_cached_turns_changes_no_logit(model):
    rows = [random_ids(14, seed)[0] for seed in (1, 2)]
    first, first_mask = padded([rows[0][:3], rows[1][:10]], "right")
    second, second_mask = padded([rows[0][3:], rows[1][10:]], "left")
    cache = DynamicCache(config=model.config)
    model(first, attention_mask=first_mask, past_key_values=cache)
    logits = model(second, attention_mask=torch.cat([first_mask, second_mask], 1), past_key_values=cache).logits
    assert_close(logits[0], model(rows[0][None]).logits[0, 3:])
    assert_close(logits[1, -4:], model(rows[1][None]).logits[0, 10:])


@every_generation
def test_packed_documents_do_not_see_each_other(model):
    documents = [random_ids(length, length) for length in (9, 1, 12)]
    positions = torch.cat([torch.arange(document.shape[1]) for document in documents])[None]
    expected = torch.cat([model(document).logits for document in documents], 1)
    assert_close(model(torch.cat(documents, 1), position_ids=positions).logits, expected)


@every_generation
@pytest.mark.parametrize(
    "way",
    [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True, "num_return_sequences": 2}],
    ids=["greedy", "beams", "sampling"],
)
def test_generation_is_the_same_without_the_cache(model, way):
    ids, mask = padded([random_ids(8)[0], random_ids(3, 1)[0]], "left")
    outputs = []
    for use_cache in (True, False):
        torch.manual_seed(0)
        outputs.append(model.generate(ids, attention_mask=mask, use_cache=use_cache, **GREEDY | way))
    assert torch.equal(*outputs)


def test_generation_without_a_mask_does_not_take_bos_for_padding(model):
    ids = random_ids(4)
    output = model.generate(ids, output_logits=True, return_dict_in_generate=True, **GREEDY | {"eos_token_id": None})
    assert_close(output.logits[0], model(ids).logits[:, -1])


def test_rejected_drafts_are_cut_from_the_cache(model):
    ids = random_ids(6).repeat(1, 3)
    assistant = copy.deepcopy(model)
    assistant.transformer.smear_lambda.data.fill_(0.2)
    expected = model.generate(ids, **GREEDY)
    assert not torch.equal(assistant.generate(ids, **GREEDY), expected)
    assert torch.equal(model.generate(ids, assistant_model=assistant, **GREEDY), expected)
    assert torch.equal(model.generate(ids, prompt_lookup_num_tokens=4, **GREEDY), expected)


@torch.no_grad()
def test_a_cache_can_be_copied_cropped_and_reused(model):
    ids, cache = random_ids(15), DynamicCache()
    model(ids[:, :12], past_key_values=cache)
    shorter = copy.deepcopy(cache)
    shorter.crop(-5)
    assert_close(model(ids[:, 7:], past_key_values=shorter).logits, model(ids).logits[:, 7:])
    for turn in range(2):
        expected = model.generate(ids, **GREEDY)
        assert torch.equal(model.generate(ids, **{CACHE_FIELD: cache}, **GREEDY), expected)
        ids = torch.cat([expected, random_ids(3, turn)], 1)


@every_generation
def test_save_and_reload_changes_no_value(model, tmp_path):
    model.save_pretrained(tmp_path / "saved")
    again = NanoChatGPTForCausalLM.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert torch.equal(again(random_ids(20)).logits, model(random_ids(20)).logits)


def test_loss_is_the_shifted_cross_entropy_and_trains_bos(model):
    ids = random_ids(10)
    labels = ids.masked_fill(torch.arange(10) < 4, -100)
    output = model(ids, labels=labels)
    total = torch.nn.functional.cross_entropy(output.logits[0, 3:-1], ids[0, 4:], reduction="sum")
    assert_close(output.loss, total / 6)
    assert_close(model(ids, labels=labels, num_items_in_batch=torch.tensor(24)).loss, total / 24)
    output.loss.backward()
    assert model.get_input_embeddings().weight.grad[BOS].any()


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing_enable", "ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_recomputes_the_same_gradients(model, reentrant):
    ids, plain, calls = random_ids(12), copy.deepcopy(model), []
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.transformer.h[0].attn.register_forward_pre_hook(lambda *_: calls.append(1))
    for each in (plain, model):
        each.train()(ids, labels=ids).loss.backward()
    assert len(calls) == 2
    assert_close(*({name: weight.grad for name, weight in each.named_parameters()} for each in (model, plain)))
    assert torch.equal(model.generate(ids, **GREEDY), plain.generate(ids, **GREEDY))


@pytest.mark.parametrize("model", [FIRST, LATEST], indirect=True)
@pytest.mark.parametrize(("size", "multiple", "rows"), [(272, None, 272), (330, 64, 384), (VOCAB_SIZE, None, 270)])
def test_resizing_keeps_the_old_logits_and_takes_new_ids(model, size, multiple, rows, tmp_path):
    ids = random_ids(9)
    before = model(ids).logits
    assert model.resize_token_embeddings(size, multiple).num_embeddings == rows
    model.save_pretrained(tmp_path / "saved")
    again = NanoChatGPTForCausalLM.from_pretrained(tmp_path / "saved")
    logits = again(torch.cat([ids, torch.tensor([[rows - 1]])], 1)).logits
    assert logits.shape == (1, 10, rows)
    assert_close(logits[:, :9, :VOCAB_SIZE], before)


@torch.no_grad()
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 0)])
def test_the_blocked_product_of_a_wide_layer_is_the_plain_one(shape, monkeypatch):
    layer, x = torch.nn.Linear(512, 96, bias=False), torch.randn(*shape, 512)
    expected = layer(x)
    with monkeypatch.context() as patch:
        patch.delattr(torch.nn.Linear, "forward")
        assert_close(project(layer, x), expected)
    layer.register_forward_hook(lambda module, inputs, output: -output)
    assert_close(project(layer, x), -expected)


def test_kept_logits_hidden_states_and_tuples(model):
    ids = random_ids(9)
    output = model(ids, output_hidden_states=True)
    assert [state.shape for state in output.hidden_states] == [(1, 9, 32)] * 4
    assert_close(output.hidden_states[-1], model.base_model(ids).last_hidden_state)
    assert_close(model(ids, logits_to_keep=2).logits, output.logits[:, -2:])
    assert_close(model(ids, logits_to_keep=torch.tensor([1, 5])).logits, output.logits[:, [1, 5]])
    as_tuple = model(ids, return_dict=False)
    assert type(as_tuple) is tuple
    assert_close(as_tuple[0], output.logits)


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_stays_near_float32(model, autocast):
    ids, cache = random_ids(20), DynamicCache()
    expected = model(ids).logits
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        model = model if autocast else model.bfloat16()
        logits = torch.cat([model(chunk, past_key_values=cache).logits for chunk in ids.split(19, 1)], 1)
    assert logits.dtype == torch.float32
    assert 0 < (logits - expected).abs().mean() < 0.1


@pytest.mark.parametrize("model", ["2026-01-11"], indirect=True)
def test_inputs_embeds_work_without_value_embeddings(model):
    ids = random_ids(9)
    embeddings = model.get_input_embeddings()(ids)
    assert_close(model(inputs_embeds=embeddings).logits, model(ids).logits)
    assert torch.equal(model.generate(inputs_embeds=embeddings, **GREEDY), model.generate(ids, **GREEDY)[:, 9:])


def test_what_cannot_be_exact_is_refused(model):
    ids = random_ids(4)
    with pytest.raises(ValueError, match="Pass input_ids"):
        model(inputs_embeds=model.get_input_embeddings()(ids))
    with pytest.raises(ValueError, match="attention_mask has the shape"):
        model(ids, attention_mask=torch.ones(1, 1, 4, 4))
    with pytest.raises(ValueError, match="output_attentions"):
        model(ids, output_attentions=True)
    with pytest.raises(ValueError, match="DynamicCache, not a StaticCache"):
        model.generate(ids, cache_implementation="static", **GREEDY)
    foreign = DynamicCache([(torch.zeros(1, 2, 3, 8), torch.zeros(1, 2, 3, 8))] * 3)
    with pytest.raises(ValueError, match="lacks the embeddings"):
        model(ids, past_key_values=foreign)


def three_kinds_of_rows(length):
    """The arguments of a plain batch, a padded one and a packed one."""
    ids = torch.cat([random_ids(length, seed) for seed in (1, 2)])
    mask = (torch.arange(length) >= torch.tensor([[0], [2]])).long()
    packed = (torch.arange(length) % 3).repeat(2, 1)
    return [{"input_ids": ids}, {"input_ids": ids, "attention_mask": mask}, {"input_ids": ids, "position_ids": packed}]


@pytest.mark.long
def test_it_compiles_as_one_graph_for_training_and_decoding(model):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for inputs in three_kinds_of_rows(9):
        found, expected = (each(**inputs, labels=inputs["input_ids"]) for each in (compiled, model))
        assert_close((found.logits, found.loss), (expected.logits, expected.loss))
    ids, mask = padded([random_ids(8)[0], random_ids(3, 1)[0]], "left")
    expected = model.generate(ids, attention_mask=mask, **GREEDY)
    model.forward = torch.compile(model.forward, fullgraph=True, backend="eager")
    assert torch.equal(model.generate(ids, attention_mask=mask, **GREEDY), expected)


@pytest.mark.parametrize("kind", range(3), ids=["plain", "padded", "packed"])
@pytest.mark.slow
def test_an_exported_graph_holds_for_other_lengths_and_other_padding(model, kind):
    example, inputs = three_kinds_of_rows(4)[kind], three_kinds_of_rows(20)[kind]
    example |= {"attention_mask": torch.ones(2, 4, dtype=torch.long)} if "attention_mask" in example else {}
    shapes = dict.fromkeys(example, {1: torch.export.Dim("length", min=2, max=4096)})
    graph = torch.export.export(model, (), example, dynamic_shapes=shapes).module()
    assert_close(graph(**inputs).logits, model(**inputs).logits)
