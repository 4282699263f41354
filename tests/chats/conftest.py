import pytest
import vocabularies
from chat_cases import CHATML, MARKERS, markers_of, trl_templates
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import tokenbundle


@pytest.fixture(scope="session")
def any_template(tmp_path_factory):
    """A bundle that has the markers of all of TRL's templates, as our class and as the stock one."""
    folder, (controls, plain) = tmp_path_factory.mktemp("any"), markers_of(trl_templates().values())
    library = vocabularies.byte_level("<s>", "</s>")
    library.add_special_tokens(controls)
    library.add_tokens(plain)
    stock = PreTrainedTokenizerFast(tokenizer_object=library, bos_token="<s>", eos_token="</s>", pad_token="</s>")
    stock.save_pretrained(folder / "source")
    tokenbundle.pack(folder / "source", folder / "bundle", code=True)
    return AutoTokenizer.from_pretrained(folder / "bundle", trust_remote_code=True), stock


@pytest.fixture(scope="session")
def chatml_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "untagged.jinja"
    path.write_text(CHATML)
    return path


@pytest.fixture(scope="session")
def chat_bundles(sources, chatml_file, tmp_path_factory):
    """Each family but the characters, which have no line end, with an untagged ChatML template."""
    folder = tmp_path_factory.mktemp("chat_bundles")
    vocabularies.wordpiece().save(str(folder / "wordpiece.json"))
    kinds = {**sources, "stock": folder / "wordpiece.json"}
    del kinds["character"]
    for name, source in kinds.items():
        tokenbundle.pack(source, folder / name, special=MARKERS, chat_template=chatml_file, code=name != "stock")
    return {name: folder / name for name in kinds}
