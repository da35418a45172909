import colorsys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast.methods import augment
from segfast.methods.mixing import class_mix_mask

channel = st.integers(0, 255)


@given(colour=st.tuples(channel, channel, channel), factor=st.floats(0.5, 1.5), turns=st.floats(-0.2, 0.2))
def test_shift_colours_is_hsv(colour, factor, turns):
    hue, saturation, value = colorsys.rgb_to_hsv(*colour)
    expected = colorsys.hsv_to_rgb((hue + turns) % 1, min(1, saturation * factor), value)
    image = torch.tensor(colour, dtype=torch.float64).view(1, 3, 1, 1)
    assert augment.shift_colours(image, factor, turns).flatten().tolist() == pytest.approx(expected, abs=1e-6)


def test_blur_is_gaussian_with_each_images_own_sigma():
    images = 255 * torch.rand(3, 3, 32, 40)
    blurred = augment.blur(images, torch.tensor([[0.1, 0.35], [0.49, 1.0], [0.5, 1.0]]))
    for index, sigma in enumerate((0.5, 1.15)):
        expected = cv2.GaussianBlur(images[index].permute(1, 2, 0).numpy(), (31, 31), sigma)
        np.testing.assert_allclose(blurred[index].permute(1, 2, 0), expected, atol=1e-3)
    assert torch.equal(blurred[2], images[2])


def test_jitter_worked_example():
    grey = torch.full((2, 3, 1, 1), 100.0)
    jittered = augment.jitter(grey, torch.tensor([[0.79, 1, 0, 0.5, 0.5], [0.81, 1, 0, 0, 0]]))
    assert jittered[:, 0].flatten().tolist() == pytest.approx([(100 + 51) * 0.8, 100])


def test_distort_worked_example():
    grey = torch.full((2, 3, 1, 1), 100.0)
    draws = torch.tensor([[1, 1, 1, 1, 0, 0, 0, 0, 0], [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0]])
    assert augment.distort(grey, draws)[:, 0].flatten().tolist() == pytest.approx([(100 + 32) * 1.5, 100])


@pytest.mark.parametrize(("change", "draws"), [(augment.jitter, 5), (augment.distort, 9)])
def test_colours_stay_in_range(change, draws):
    changed = change(torch.randint(2, (200, 3, 4, 4)) * 255.0, torch.rand(200, draws))
    assert 0 <= changed.min() <= changed.max() <= 255


@given(st.lists(st.sets(channel, min_size=1, max_size=12), min_size=1, max_size=3))
def test_class_mix_pastes_half_of_each_images_classes_whole(class_sets):
    labels = torch.stack([torch.tensor(sorted(ids) * 24)[:24] for ids in class_sets]).view(-1, 4, 6).to(torch.uint8)
    masks = class_mix_mask(labels, torch.rand(len(labels), 256))
    for label, mask, ids in zip(labels, masks, class_sets, strict=True):
        pasted, left = set(label[mask].tolist()), set(label[~mask].tolist())
        assert len(pasted) == (len(ids) + 1) // 2
        assert not pasted & left
