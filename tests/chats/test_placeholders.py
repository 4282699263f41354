"""A name between angle brackets is not always a marker."""

import pytest
from chat_cases import CHATML, MARKERS

from tokenbundle import BundleError
from tokenbundle.families.chats.templates import check_markers


@pytest.mark.parametrize(
    "words",
    [
        *("Answer as <file-name>.", '{"name": <function-name>, "arguments": <args>}', "Use `<path>`."),
        *("<path> is the file.", "Format:\n<file-name>\n<contents>\nThat is all."),
    ],
)
def test_a_placeholder_in_a_templates_instructions_is_no_marker(words):
    template = f"<|im_start|>system\n{words}<|im_end|>\n{CHATML}"
    check_markers(template, MARKERS, {}, "t")
    for missing in (
        "<bos>" + template,
        template.replace("<|im_start|>' +", "Turn: <turn>' +", 1).replace("message['role'] + '\\n' + ", ""),
    ):
        with pytest.raises(BundleError, match="--special '<(bos|turn)>'\\.$"):
            check_markers(missing, MARKERS, {}, "t")
