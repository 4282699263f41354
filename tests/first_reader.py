import sys
from contextlib import contextmanager

import pytest
from huggingface_hub import constants, file_download


@contextmanager
def reading(hub=None):
    """What a reader without the package sees, with `hub` as the Hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tokenbundle", None)
        if hub:
            template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
            patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
            patch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)  # version 0.36's copy
            patch.setattr(constants, "ENDPOINT", hub.url)
        yield
