import pytest


def long_for(names, *long):
    """Parameters for a test, of which those named are marked `long`."""
    assert set(long) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.long] * (name in long)) for name in names]
