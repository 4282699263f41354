"""A family is one remote-code file and one record. With those, every command takes it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import tokenbundle
from tokenbundle import remote
from tokenbundle.families import FAMILIES, Family, Reference, Source
from tokenbundle.formats.reference import decoder_of


def read(path, options):
    from tokenbundle.remote.tokenization_toy import ToyTokenizer

    order = json.loads((path / "toy.json" if path.is_dir() else path).read_bytes())["order"]
    tokens = {i: bytes([byte]) for i, byte in enumerate(order)}
    reference = Reference(
        library="the table",
        encode=lambda text: [order.index(byte) for byte in text.encode()],
        decode=decoder_of(tokens),
        tokens=tokens,
        spellings={i: f"<{byte}>" for i, byte in enumerate(order)},
        control_ids={"<end>": 256},
    )
    return Source(TOY, "toy bytes", ToyTokenizer.from_pretrained(path), reference)


TOY = Family(name="toy", auto_name="tokenization_toy.ToyTokenizer", read=read, files=("toy.json",), document=("eos",))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The file goes among the remote code, and the record into the list."""
    code = shutil.copytree(Path(__file__).with_name("toy"), tmp_path / "code")
    monkeypatch.setattr(remote, "__path__", [*remote.__path__, str(code)])
    FAMILIES.append(TOY)
    (tmp_path / "toy.json").write_text(json.dumps({"order": list(reversed(range(256)))}))
    yield tmp_path / "toy.json"
    FAMILIES.remove(TOY)
    sys.modules.pop("tokenbundle.remote.tokenization_toy", None)


def test_every_command_takes_it(toy, tmp_path):
    bundle, ids = tmp_path / "bundle", [255 - byte for byte in "hé".encode()]
    assert tokenbundle.pack(toy, bundle).family == "toy"
    report = tokenbundle.verify(bundle, against=toy)
    assert report.ok and not report.findings and report.reference == "the table"
    assert tokenbundle.upload(bundle, "me/toy", rehearse=True).ok
    assert [token.id for token in tokenbundle.show(bundle, text="hé").samples[0].tokens] == ids
    (tmp_path / "a.txt").write_text("hé", "utf-8")
    tokenbundle.encode(bundle, tmp_path / "a.txt", out=tmp_path / "shards")
    assert tokenbundle.Shards(tmp_path / "shards")[0].tolist() == [*ids, 256]
