"""The signs that self-training is going wrong."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast.methods.teacher import Teacher
from segfast.training.collapse import CONFIDENT, SHARE, signs
from tests.support.builders import train
from tests.support.runs import metrics

SOURCE = {"background": 0.8, "cell": 0.2}


def looks(*cell_shares, confident=0.9):
    """Evenly over a run of 1,000 steps."""
    return [
        {"step": 1000 * index // len(cell_shares), SHARE + "cell": share, SHARE + "background": 1 - share}
        | {CONFIDENT: confident}
        for index, share in enumerate(cell_shares, 1)
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (looks(0.2, 0.3, 0.45, 0.6), "cell has spread from 20% of the target at step 250 to 60%"),
        (looks(0.2, 0.1, 0.01, 0.001), "collapsed: 100% of the target is predicted as background"),
        (looks(0.2, 0.2, confident=0.05), "learning next to nothing"),
    ],
)
def test_trouble_is_named(lines, expected):
    (sentence,) = signs(lines, 1000, SOURCE).values()
    assert expected in sentence


@pytest.mark.parametrize("shares", [(0.6, 0.4, 0.3, 0.2), (0.05, 0.1, 0.2, 0.25), (0.0, *[0.5] * 11)])
def test_nearing_the_sources_shares_or_moving_early_is_no_trouble(shares):
    assert not signs(looks(*shares), 1000, SOURCE)


@given(share=st.floats(0.05, 0.95), count=st.integers(1, 12))
def test_steady_shares_are_no_trouble_however_unlike_the_sources(share, count):
    assert not signs(looks(*[share] * count), 1000, SOURCE)


@pytest.mark.parametrize("recipe", ["adapt", "memcdt", "misfit-adapt"])
def test_every_self_training_recipe_is_watched(tmp_path, command, capsys, monkeypatch, recipe):
    def all_sky(_, images, depth=None):
        return torch.ones_like(images[:, 0], dtype=torch.long), torch.ones_like(images[:, 0])

    monkeypatch.setattr(Teacher, "pseudo_labels", all_sky)
    last = metrics(train(**command(recipe), steps=1, out=tmp_path / "run"))[-1]
    assert [value for name, value in last.items() if name.startswith(SHARE)] == [0, 1, 0] and last[CONFIDENT] == 1
    assert "Self-training has collapsed" in capsys.readouterr().err
