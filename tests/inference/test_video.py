import weakref

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import segfast as library
from segfast import Predictor, SegfastError
from segfast.data import video
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.data.sampling import Crops
from segfast.data.survey import survey
from segfast.data.video import Video, VideoFrame
from segfast.inference import encoding, pictures, threads
from tests.support.builders import batch_of, own_folder, scene, segfast, small, tiny_model, trainer_for, write
from tests.support.media import write_video

FRAMES = [scene(seed)[0] for seed in range(7)]


def read(path):
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_each_frame_gets_the_mask_of_its_image_and_the_overlay_plays_alike(tmp_path, model):
    clip, out = write_video(tmp_path / "clip.mkv", FRAMES, rate=12.5), tmp_path / "out"
    segfast("predict", model, clip, out=out, confidence=True, batch_size=1)
    predictor, overlay = Predictor.load(model), Video.open(out / "overlays/clip.mp4")
    assert overlay.rate == pytest.approx(12.5) and len(names(out / "labels")) == len(FRAMES)
    for number, (frame, shown) in enumerate(zip(FRAMES, overlay.frames(), strict=True)):
        mask, confidence = predictor(frame, confidence=True)
        np.testing.assert_array_equal(read(out / f"labels/clip/{number:06}.png"), mask)
        np.testing.assert_allclose(read(out / f"confidence/clip/{number:06}.png") / 65535, confidence, atol=1e-5)
        expected = pictures.blend(frame, mask, pictures.palette(predictor.classes))
        assert np.abs(shown - expected.astype(int)).mean() < 12  # the codec is lossy


def test_confidence_is_the_probability_of_the_class(tmp_path, model):
    segfast("predict", model, write(tmp_path / "a.png", FRAMES[0]), out=tmp_path / "out", confidence=True)
    network = library.load(model, fused=False)
    logits = network(network.normalise(torch.from_numpy(FRAMES[0]).permute(2, 0, 1)[None]))
    expected = torch.nn.functional.interpolate(logits, (48, 64), mode="bilinear").softmax(1).amax(1)[0].detach()
    np.testing.assert_allclose(read(tmp_path / "out/confidence/a.png") / 65535, expected, atol=1e-4)
    assert np.ptp(expected.numpy()) > 0.05


def test_only_a_few_frames_are_alive_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "MAX_WAITING", 2)
    clip, seen = Video.open(write_video(tmp_path / "a.mkv", FRAMES * 9)), []

    def alive(number, pixels, mask):
        seen.append(weakref.ref(pixels.image))
        return sum(each() is not None for each in seen)

    counts = list(Predictor(tiny_model(), batch_size=2).map_video(alive, clip))
    assert len(counts) == 63 and max(counts) < 10


def test_a_folders_videos_and_images_all_get_masks_and_the_rest_is_named(tmp_path, capsys, model):
    root, out = tmp_path / "data", tmp_path / "out"
    for name in ("a.mkv", "b.MKV", "c.mkv"):
        write_video(root / name, FRAMES[:1])
    write(root / "a.png", FRAMES[0]), write(root / "b/000000.png", FRAMES[1])
    (root / "report.pdf").touch()
    segfast("predict", model, root, out=out, no_overlays=True)
    expected = ["a.mkv/000000", "a.png", "b.MKV/000000", "b/000000", "c/000000"]
    assert names(out) == [f"labels/{name}.png" for name in expected]
    assert "report.pdf" in capsys.readouterr().err


def test_a_shorter_video_replaces_its_earlier_masks_and_nobody_elses(tmp_path, model):
    out = tmp_path / "out"
    for length in (3, 2):
        segfast("predict", model, clip := write_video(tmp_path / "a.mkv", FRAMES[:length]), out=out)
    assert names(out / "labels") == ["a/000000.png", "a/000001.png"]
    write(out / "labels/a/000005.png", scene(0)[1])
    with pytest.raises(SystemExit, match=r"000005\.png exists"):
        segfast("predict", model, clip, out=out)
    write_video(tmp_path / "other/overlays/a.mp4", FRAMES, "mp4v")
    with pytest.raises(SystemExit, match=r"a\.mp4 exists"):
        segfast("predict", model, clip, out=tmp_path / "other")


def test_a_broken_video_is_refused_and_a_cut_one_is_mentioned(tmp_path, capsys, model):
    content = (clip := write_video(tmp_path / "a.avi", FRAMES * 2, "MJPG", rate=1)).read_bytes()
    clip.write_bytes(content[: len(content) * 2 // 3])
    segfast("predict", model, clip, out=tmp_path / "out")
    assert "of its 14 seconds" in capsys.readouterr().err
    clip.write_text("no video")
    with pytest.raises(SystemExit, match="cannot be read as a video"):
        segfast("predict", model, clip, out=tmp_path / "other")
    assert not (tmp_path / "other").exists()
    with pytest.raises(SegfastError, match="cannot be read as a video"):
        trainer_for(**small(source=own_folder(tmp_path / "source"), target=clip))


@given(height=st.integers(2, 40), width=st.integers(2, 40), rate=st.floats(0.1, 2000))
def test_an_overlay_video_takes_any_size_and_rate(tmp_path, height, width, rate):
    frame = encoding.video_frame(np.full((height, width, 3), (200, 100, 50), np.uint8))
    assert encoding.write_mp4(tmp_path / "a.mp4", [frame] * 3, rate) == 3
    written = Video.open(tmp_path / "a.mp4")
    assert written.rate == pytest.approx(max(rate, 1), rel=0.02)
    np.testing.assert_allclose(next(written.frames())[height - 1, width - 1], (200, 100, 50), atol=8)


@given(numbers=st.lists(st.integers(0, 27), max_size=6))
def test_frames_are_the_same_in_any_order(tmp_path, numbers):
    if not (clip := tmp_path / "a.mp4").exists():
        write_video(clip, FRAMES * 4, "mp4v")
    in_order = list(Video.open(clip).frames())
    for number in numbers:
        np.testing.assert_array_equal(VideoFrame(clip, "", number, "").read(), in_order[number])


@pytest.mark.parametrize("cache", [None, "off"])
def test_a_video_as_the_target_gives_the_crops_of_its_frames(tmp_path, monkeypatch, capsys, cache):
    monkeypatch.setattr(video, "MAX_FRAMES", 4)
    for number in (0, 2, 4, 6):
        write(tmp_path / f"stills/{number}.png", FRAMES[number])
    batches = []
    for target in (write_video(tmp_path / "clip.mkv", FRAMES), tmp_path / "stills"):
        data = trainer_for(**small(source=own_folder(tmp_path / "source"), target=target, cache=cache)).data
        batches.append(batch_of(Crops(data.targets[0].dataset, "target", 32), 0, 0, 8))
    torch.testing.assert_close(*batches, rtol=0, atol=0)
    assert "Using 4 of the 7 frames" in capsys.readouterr().err


def test_a_folders_videos_are_a_target_only_where_it_has_no_images(tmp_path):
    for name in ("a.mkv", "b.mkv"):
        write_video(tmp_path / name, FRAMES[:2])
    assert len(survey(open_dataset(tmp_path, Request("train"))).dataset) == 4
    photograph = write(tmp_path / "a.png", FRAMES[0])  # as a phone's live photograph has
    dataset = survey(open_dataset(tmp_path, Request("train"))).dataset
    assert [frame.image for frame in dataset.frames] == [photograph] and "b.mkv" in dataset.notes[0]


def test_a_name_that_would_crash_opencv_is_refused(tmp_path):
    with pytest.raises(SegfastError, match="not valid Unicode"):
        Video.open(tmp_path / "\udcff.mp4")


def test_the_other_commands_take_a_video(tmp_path, capsys, model):
    clip = write_video(tmp_path / "clip.mkv", FRAMES[:3])
    segfast("check", clip, out=tmp_path / "sheet.png")
    assert "3 images" in capsys.readouterr().out
    segfast("compare", model, model, clip, json=True, out=tmp_path / "sheet.png")
    assert '"frames": 3' in capsys.readouterr().out
    segfast("style", clip, crop=32, out=tmp_path / "a.style")
    assert (tmp_path / "a.style").exists()
