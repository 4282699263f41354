"""These tests call the engine itself and load no large library, so that they also run under sanitizers."""

import pytest

from tokenbundle import _engine


@pytest.fixture(params=_engine.instruction_sets())
def instruction_set(request):
    """Forces each of this processor's paths in turn."""
    _engine.use_instruction_set(request.param)
    yield request.param
    _engine.use_instruction_set(_engine.instruction_sets()[-1])
