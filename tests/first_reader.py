import sys
from contextlib import contextmanager

import pytest
from huggingface_hub import HfApi, constants, file_download
from transformers.utils import hub as transformers_hub


@contextmanager
def reading(hub=None):
    """What a reader without the package sees, with `hub` as the Hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tokenbundle", None)
        if hub:
            template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
            patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
            patch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)  # version 0.36's copy
            # transformers lists a repo's templates through one client, which would keep the first address that it saw.
            endpoint = property(lambda _: hub.url, lambda client, _: vars(client).update(endpoint=hub.url))
            patch.setattr(HfApi, "endpoint", endpoint, raising=False)
            patch.setattr(constants, "ENDPOINT", hub.url)
            patch.setattr(transformers_hub, "_hf_api", None, raising=False)  # A client made here must not outlive this.
        yield
