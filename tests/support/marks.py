"""Parameters for a test, of which only some are among the quick tests. A case is a value, or a tuple of arguments."""

import pytest


def long_for(cases, *long):
    assert all(case in cases for case in long)
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=[pytest.mark.long] * (case in long))
        for case in cases
    ]


def quick_for(cases, *quick):
    assert all(case in cases for case in quick)
    return long_for(cases, *(case for case in cases if case not in quick))
