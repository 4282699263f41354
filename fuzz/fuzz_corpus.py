"""Fuzzes the corpus reader, the `.idx` parser and the shard reader. Anything but a BundleError is a fault.

    make fuzz-corpus FUZZ_SECONDS=600

The first byte of a case picks the target. An empty folder of cases gets valid files to start from.
"""

import dataclasses
import gzip
import io
import json
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import pyarrow
import pyarrow.feather
import pyarrow.parquet

with atheris.instrument_imports(include=["tokenbundle"]):
    from tokenbundle import BundleError
    from tokenbundle.families.chats.left_out import check_texts
    from tokenbundle.shards import indexed, planning
    from tokenbundle.shards.loading import Shards
    from tokenbundle.shards.parts import lines_before
    from tokenbundle.texts import reading
    from tokenbundle.texts.chat_texts import texts_in, unread_columns
    from tokenbundle.texts.places import find_files

FROZEN = Path(__file__).resolve().parents[1] / "tests/frozen/shards-v1"
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = shutil.copytree(FROZEN / "chat", Path(SCRATCH.name, "shards"))
NAMES = ("a.jsonl", "a.txt", "a.jsonl.gz", "a.jsonl.zst", "a.parquet", "a.idx", "manifest.json")
NAMES += ("a.json", "a.csv", "a.arrow")


def read(spans: list[reading.Span], **options: bool) -> tuple[list[tuple[int, str]], list[str]]:
    reader = reading.Reader(skip_bad=True, **options)
    batches = [batch for span in spans for batch in reader.batches(span)]
    return [pair for batch in batches for pair in zip(batch.lines, batch.documents, strict=True)], reader.skipped


def plain_json_lines(data: bytes) -> list[tuple[int, str]]:
    found = []
    for number, line in enumerate(data.split(b"\n"), 1):
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            text = json.JSONDecoder().decode(line.decode().removeprefix("\ufeff"))["text"]
            if isinstance(text, str) and len(line) <= reading.MAX_DOCUMENT_BYTES:
                found.append((number, text))
    return found


def check_chats(span: reading.Span) -> None:
    """A template that writes only the first message is found out, if the second has a word of its own."""

    def render(chat: dict) -> str:
        return json.dumps(chat["messages"][:1])

    read([span], in_parts=True)
    for batch in reading.Reader(chat=True, skip_bad=True).batches(span):
        for conversation in batch.documents:
            chat = {"messages": conversation.messages, **conversation.variables}
            with suppress(ValueError, RecursionError):
                list(unread_columns(conversation, list((texts := texts_in(chat)).values())))
                check_texts(render, chat, texts, render(chat), ())
                assert not texts.get(("messages", 1, "content"), "").isalpha()


def check_array(path: Path, data: bytes) -> None:
    """An array that is read in small blocks has the texts that a plain reader finds."""
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        texts = [record["text"] for record in json.loads(data.decode())]
        if data.startswith(b"[") and len(data) < reading.MAX_DOCUMENT_BYTES and set(map(type, texts)) == {str}:
            assert [text for _, text in read([reading.Span(find_files(path)[0])])[0]] == texts


def check_corpus(path: Path, data: bytes) -> None:
    """Cutting a file into spans changes nothing, and JSON Lines agree with a plain reader."""
    (file,) = find_files(path)
    whole = [reading.Span(file)]
    if file.format != "text":
        check_chats(whole[0])
    if path.suffix == ".json":
        return check_array(path, data)
    cut = planning.survey(file, 1 + len(data) % 50, True).parts
    spans = [dataclasses.replace(part.span, first_line=part.span.first_line + lines_before(part)) for part in cut]
    found, parts = read(whole, lines=True), read(spans, lines=True)
    if any("the whole file is" in line for line in [*found[1], *parts[1]]):  # The first span may be too short to tell.
        return
    assert parts == found
    if path.suffix == ".jsonl":
        assert found[0] == plain_json_lines(data)
    assert read(whole, lines=True, packed=True) == found
    if path.suffix == ".txt" and (document := read(whole)[0]):
        assert document[0][1] == data.decode("utf-8-sig").replace("\r\n", "\n")
        assert document[0][1] == "".join(text for _, text in read(whole, in_parts=True)[0])


def check(case: bytes) -> None:
    if len(case) < 2:
        return
    path, data = FOLDER / NAMES[case[0] % len(NAMES)], case[2:]
    reading.MAX_DOCUMENT_BYTES = 300
    reading.BLOCK_BYTES = planning.BLOCK_BYTES = 1 + case[1]
    path.write_bytes(data)
    with suppress(BundleError):
        if path.suffix == ".idx":
            offsets = indexed.parse_index(data, "uint16", 0, path)
            assert (offsets[1:] > offsets[:-1]).all()
        elif path.name == "manifest.json":
            shards = Shards(FOLDER)
            assert sum(map(len, shards)) == sum(len(shards.mask(i)) for i in range(len(shards))) == shards.token_count
        else:
            check_corpus(path, data)


def write_seeds(folder: Path) -> None:
    lines, table = b"\xef\xbb\xbf" + (FROZEN / "text.jsonl").read_bytes() + b"\r\n[]", io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a", None, "é"]}), table, row_group_size=2)
    seeds = [lines, lines, gzip.compress(lines), pyarrow.compress(lines, "zstd", asbytes=True), table.getvalue()]
    seeds += [(FROZEN / name).read_bytes() for name in ("text/shard-00000.idx", "chat/manifest.json")]
    record = {"text": "a", "system": "b", "conversations": [{"from": "human", "value": "c"}], "tools": "[]"}
    pyarrow.feather.write_feather(pyarrow.Table.from_pylist([record]), arrow := io.BytesIO(), "uncompressed")
    seeds += [json.dumps([record] * 2, indent=1).encode(), b'text,prompt,completion\r\na,"b\n""",c', arrow.getvalue()]
    folder.mkdir(parents=True, exist_ok=True)
    for target, data in enumerate(seeds):
        (folder / f"seed-{target}").write_bytes(bytes([target, 20]) + data)


if __name__ == "__main__":
    if len(sys.argv) > 1 and not (cases := Path(sys.argv[1])).is_file() and not any(cases.glob("*")):
        write_seeds(cases)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
