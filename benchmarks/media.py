"""Video and wide images against plain loops over the same files: `python -m benchmarks.media`.

Times are CPU time, summed over threads. The two sides alternate, and each shows its median and its range. The model is
the smallest, so that the files are the cost.
"""

import shutil
import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import tifffile
import torch

from benchmarks.timing import cpu_seconds_in_turns
from segfast import Predictor
from segfast.console import messages
from segfast.data.layouts import open_dataset
from segfast.data.measuring import measured
from segfast.data.request import Request
from segfast.data.survey import survey
from segfast.data.video import Video
from segfast.inference.outputs import Outputs
from segfast.inference.pictures import palette
from segfast.reading import Reading
from tests.support.builders import tiny_model, write
from tests.support.media import write_tiff, write_video

ROUNDS = 5
IMAGES, FRAMES = 24, 48
HEIGHT, WIDTH = 720, 1280
SHORT_SIDE = 180  # at which the model sees the video


def picture(seed, bands=3):
    """From 0 to 1: smooth shapes that drift with the seed, and a little noise."""
    shapes = cv2.resize(np.random.default_rng(0).random((18, 32, bands), np.float32), (WIDTH, HEIGHT))
    noise = np.random.default_rng(seed).random((HEIGHT, WIDTH, bands), np.float32)
    return 0.98 * np.roll(np.atleast_3d(shapes), 3 * seed, 1) + 0.02 * noise


def wide_cases(folder):
    """The plain loop is told the range, and segfast is timed both with it and measuring it."""
    read_png = partial(cv2.imread, flags=cv2.IMREAD_UNCHANGED)
    kinds = {
        "thermal PNG": (".png", 1, np.uint16, (29315, 30335), write, read_png),
        "12-bit colour PNG": (".png", 3, np.uint16, (0, 4095), write, lambda path: read_png(path)[..., ::-1]),
        "float TIFF": (".tif", 1, np.float32, (-20, 31), write, tifffile.imread),
        "six-band TIFF": (
            ".tif",
            6,
            np.uint16,
            (0, 4095),
            write_tiff,
            lambda path: tifffile.imread(path)[..., [3, 0, 1]],
        ),
    }
    for name, (suffix, bands, dtype, (low, high), save, load) in kinds.items():
        images = ((low + (high - low) * picture(seed, bands)).astype(dtype).squeeze() for seed in range(IMAGES))
        paths = [save(folder / name / f"{index:02}{suffix}", image) for index, image in enumerate(images)]
        reading = Reading(bands=(4, 1, 2) if bands == 6 else None, value_range=(low, high))
        dataset = open_dataset(folder / name, Request("train", reading=reading))
        plain = partial(plain_images, paths, load, low, high)
        np.testing.assert_allclose(dataset.read(IMAGES - 1).image, plain().astype(int), atol=1)
        yield f"{name}, reading", IMAGES, partial(read_all, dataset), plain
        yield f"{name}, measuring and reading", IMAGES, lambda dataset=dataset: read_all(measured(dataset)), plain


def read_all(dataset):
    for index in range(len(dataset)):
        dataset.read(index)


def plain_images(paths, load, low, high):
    for path in paths:
        levels = ((load(path).astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
        rgb = cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB) if levels.ndim == 2 else np.ascontiguousarray(levels)
    return rgb


def video_cases(folder):
    clip = write_video(folder / "clip.mp4", [np.uint8(255 * picture(seed)) for seed in range(FRAMES)], "mp4v", 30)
    model, out = tiny_model(classes=19, short_side=SHORT_SIDE).eval(), folder / "out"
    dataset, predictor = open_dataset(clip, Request("train", cache=out)), Predictor(model, device="cpu")

    def afresh(function):
        return lambda: (shutil.rmtree(out, ignore_errors=True), out.mkdir(), function())

    def plain_caching():
        for number, rgb in enumerate(plain_frames(clip)):
            np.save(out / f"{number}.npy", rgb)

    yield (
        "video, decoding",
        FRAMES,
        lambda: all(map(len, Video.open(clip).frames())),
        lambda: all(map(len, plain_frames(clip))),
    )
    yield "video, caching as a target", FRAMES, afresh(partial(survey, dataset, True)), afresh(plain_caching)
    for name, confidence in (("video, predicting", False), ("video, predicting with confidence", True)):
        ours = partial(Outputs(out, confidence=confidence).write, predictor, [dataset])
        yield name, FRAMES, afresh(ours), afresh(partial(plain_prediction, model, clip, out, confidence))


def plain_frames(clip):
    capture = cv2.VideoCapture(clip)
    while (bgr := capture.read()[1]) is not None:
        yield cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


@torch.inference_mode()
def plain_prediction(model, clip, out, confidence):
    colours = palette(model.config.classes)
    writer = cv2.VideoWriter(out / "clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (WIDTH, HEIGHT))
    for number, rgb in enumerate(plain_frames(clip)):
        small = cv2.resize(rgb, (SHORT_SIDE * WIDTH // HEIGHT, SHORT_SIDE), interpolation=cv2.INTER_AREA)
        logits = model(model.normalise(torch.from_numpy(small).permute(2, 0, 1)[None]))
        logits = torch.nn.functional.interpolate(logits, (HEIGHT, WIDTH), mode="bilinear")[0]
        largest, mask = (logits.softmax(0) if confidence else logits).max(0)
        cv2.imwrite(out / f"{number}.png", mask := mask.byte().numpy())
        if confidence:
            cv2.imwrite(out / f"{number}-confidence.png", (65535 * largest.numpy()).astype(np.uint16))
        writer.write(cv2.cvtColor(cv2.addWeighted(rgb, 0.5, colours[mask], 0.5, 0), cv2.COLOR_RGB2BGR))
    writer.release()


def main():
    messages.quiet = True
    print(f"| {WIDTH}×{HEIGHT}, ms an image | segfast | Plain loop | Plain over segfast |\n|---|---|---|---|")
    for cases in (wide_cases, video_cases):
        with TemporaryDirectory() as folder:
            for name, count, *sides in cases(Path(folder)):
                timed = cpu_seconds_in_turns(sides, 1 + ROUNDS)
                ours, plain = ([1000 * seconds / count for seconds in rounds] for _warm_up, *rounds in timed)
                cells = (f"{statistics.median(ms):.1f} ({min(ms):.1f} to {max(ms):.1f})" for ms in (ours, plain))
                ratio = statistics.median(plain) / statistics.median(ours)
                print(f"| {name} | {' | '.join(cells)} | {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
