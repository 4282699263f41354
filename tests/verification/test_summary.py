from tokenbundle.report import Check
from tokenbundle.verification.summary import sampled


def test_a_search_for_other_ids_is_told_once():
    search = Check("ids of tokenizer.json, against the source", 853, "texts", ())
    assert sampled([search]) == ("the ids of tokenizer.json, against the source, on 853 texts.",)
