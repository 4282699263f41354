"""Writes a GGUF file whose ids are proved, and checks a file that anybody has written."""

import dataclasses
import os
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from gguf import GGML_QUANT_VERSION, GGUFValueType, GGUFWriter, LlamaFileType

from ..errors import BundleError
from ..models import ExportReport
from ..models.saved import misfits
from ..report import Check, Finding, LeftOut, VerifyReport
from ..texts import read_texts
from ..verification.corpus_checks import refuse_empty_corpus
from ..verification.summary import Result, passed, report_of
from .chat_checks import check_chats, check_framing, check_stops
from .checks import check_tokenizer, limits
from .converting import nearest_vocabulary
from .header import Header, read_header
from .network import EMBEDDINGS
from .options import GgufOptions
from .original import Original
from .program import PROGRAM, Program, check_probes, check_texts
from .splits import EXACT_PATTERNS
from .tokenizer import GgufTokenizer
from .vocabulary import Vocabulary
from .weights import Weights, check_network, write_with_tensors

_VALUE_TYPES = {int: GGUFValueType.UINT32, float: GGUFValueType.FLOAT32, str: GGUFValueType.STRING}
_REMEDIES = {
    "split pattern": f"llama.cpp has the patterns {', '.join(EXACT_PATTERNS)} for a new vocabulary. For this one, ",
    "normaliser": "llama.cpp normalises no text. If you will do that to each prompt yourself, ",
    "markers": "name the token that ends a text with --eos, or ",
    "template": "pass --no-add-bos if training added none to chats, or --chat-template; or ",
}
_MOST_SHOWN = 12


def _own_checks(original: Original, tokenizer: GgufTokenizer, *, has_model: bool) -> list[Result]:
    """The checks that need neither the file nor llama.cpp."""
    vocabulary = tokenizer.vocabulary
    damage = tuple(Finding(problem, "convert the model again", part="table") for problem in tokenizer.damage())
    checks = [Check("llama.cpp can load the vocabulary", len(vocabulary.tokens), "ids", damage)]
    if damage:
        return list(checks)
    checks += check_tokenizer(original, tokenizer)
    if tokenizer.is_known and passed(checks) and original.source.tokenizer.chat_template:
        checks.append(check_chats(original, tokenizer))
    if has_model or original.stop_ids:
        checks.append(check_stops(original, vocabulary))
    return [*checks, *limits(tokenizer, checks)]


def _file_checks(original: Original, tokenizer: GgufTokenizer, path: Path, options: GgufOptions) -> Iterator[Result]:
    vocabulary = tokenizer.vocabulary
    if found := shutil.which(PROGRAM):
        program = Program(found, path, vocabulary)
        encode, name = program.encode, f"ids of {PROGRAM} on the corpus"
        yield (probes := check_probes(original, vocabulary, program))
        if probes.ok and original.source.tokenizer.chat_template:
            yield dataclasses.replace(check_chats(original, tokenizer, encode), name=f"chats in {PROGRAM}")
    elif tokenizer.is_known:
        encode, name = tokenizer.marked, "ids of the GGUF on the corpus"
        yield LeftOut(f"Running llama.cpp's own tokenizer: there is no {PROGRAM} on the PATH.")
    else:
        raise BundleError(
            f"only llama.cpp knows what its tokenizer, {vocabulary.model!r} with the split {vocabulary.pre!r}, does",
            f"install llama.cpp, so that {PROGRAM} is on the PATH.",
            place=path,
        )
    if options.corpus:
        yield check_texts(name, original, vocabulary, encode, read_texts(options.corpus, field=options.field))


def _shown(ids: list[int]) -> str:
    return str(ids) if len(ids) <= _MOST_SHOWN else f"{str(ids[:_MOST_SHOWN])[:-1]}, ...]"


def _difference(finding: Finding) -> str:
    """A combining mark is spelled out, since it would not show."""
    quote = ascii if any(map(unicodedata.combining, finding.text or "")) else repr
    text = "" if finding.text is None else f": {quote(finding.text[:200])}"
    text += "" if finding.expected is None else f" is {_shown(finding.expected)} in the source"
    text += "" if finding.found is None else f", and {_shown(finding.found)} in llama.cpp"
    return finding.problem + text


def _faults(results: Sequence[Result]) -> list[Finding]:
    return [each for check in results if isinstance(check, Check) for each in check.findings if not each.warning]


def _refuse_faults(results: Sequence[Result], original: Original, options: GgufOptions) -> None:
    if not passed(results[:1]):
        raise BundleError(_faults(results)[0].problem, "run this model with transformers or vLLM.", place=original.name)
    for fault in () if options.inexact else _faults(results):
        remedy = f"{_REMEDIES.get(fault.part or '', '')}pass --inexact to write the nearest file that llama.cpp has."
        raise BundleError(f"it cannot be exported exactly, since {_difference(fault)}", remedy, place=original.name)


def _write(path: Path, vocabulary: Vocabulary, weights: Weights | None, dtype: str | None) -> None:
    """The file has no `general.name`, since llama.cpp changes its tokenizer for some names."""
    writer = GGUFWriter(path, weights.network.architecture if weights else "llama")
    if weights:
        for key, value in weights.network.settings.items():
            writer.add_key_value(f"{writer.arch}.{key}", value, _VALUE_TYPES[type(value)])
        kind = weights.kind_of(EMBEDDINGS, dtype).name
        writer.add_file_type(LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
        writer.add_quantization_version(GGML_QUANT_VERSION)
    vocabulary.write(writer)
    write_with_tensors(writer, weights, dtype)


def _notes(original: Original, weights: Weights | None, faults: Sequence[Finding]) -> Iterator[str]:
    yield from weights.network.notes if weights else ["It has only the vocabulary, since the source has no model."]
    if original.frame[1]:
        yield "A plain call of the source ends with EOS. A prompt in llama.cpp does not, so that the model goes on."
    for difference in dict.fromkeys(map(_difference, faults)):
        yield f"Warning: it is not exact, since {difference}."


def write_gguf(original: Original, path: Path, options: GgufOptions) -> ExportReport:
    """`path` is in a staging folder, since the last checks need the file."""
    refuse_empty_corpus(options.corpus, options.field)
    weights = Weights.of(original.model) if original.model else None
    for misfit in misfits(original.model, original.source.tokenizer) if original.model else ():
        raise BundleError(misfit)
    tokenizer = GgufTokenizer(vocabulary := nearest_vocabulary(original))
    results = [*_own_checks(original, tokenizer, has_model=weights is not None), check_framing(original, vocabulary)]
    _refuse_faults(results, original, options)
    _write(path, vocabulary, weights, options.dtype)
    if passed(results):
        results += _file_checks(original, tokenizer, path, options)
        _refuse_faults(results, original, options)
    verified = report_of(path.name, results, original.source.reference.library, basis="source")
    notes = list(_notes(original, weights, _faults(results)))
    return ExportReport(str(path.parent), [path.name], len(vocabulary.tokens), None, notes, verified)


def _model_checks(original: Original, header: Header) -> Iterator[Result]:
    if not header.tensors:
        return
    try:
        if not original.model:
            raise BundleError("the source has no model", "pass --model with the folder that it was saved in.")
        if header.get("split.count", int, 1) > 1:
            raise BundleError("the file is one of several parts", "join them with llama-gguf-split --merge.")
        yield from check_network(Weights.of(original.model), header)
    except (BundleError, NotImplementedError) as error:  # The `gguf` package cannot read every quantized type.
        yield LeftOut(f"Comparing the weights: {error}", "the weights")


def verify_gguf(path: Path, original: Original, options: GgufOptions, *, strict: bool) -> VerifyReport:
    refuse_empty_corpus(options.corpus, options.field)
    header = read_header(path)
    tokenizer = GgufTokenizer(vocabulary := Vocabulary.of(header))
    results = _own_checks(original, tokenizer, has_model=bool(header.tensors))
    if original.source.reference.frame is None:
        results.append(LeftOut("Whether a text starts with BOS: pass --add-bos or --no-add-bos.", "BOS before a text"))
    else:
        results.append(check_framing(original, vocabulary))
    if passed(results):
        results += _file_checks(original, tokenizer, path, options)
    results += _model_checks(original, header)
    return report_of(os.fspath(path), results, original.source.reference.library, basis="source", strict=strict)
