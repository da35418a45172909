"""Each layout's reader against a plain loop over the same files, and how opening grows with a dataset's size.

python -m benchmarks.layouts [readers | growth]

Times are of the CPU, so that other work on the machine matters little. Contenders alternate.
"""

import gc
import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from benchmarks.timing import cpu_seconds_in_turns, watch_memory
from segfast.data.layouts import open_dataset
from segfast.data.layouts.voc import voc_colour
from segfast.data.request import Request
from tests.support.builders import write
from tests.support.exports import labelme_file, text, with_palette

FRAMES, ROUNDS, SHAPES, CORNERS = 100, 5, 12, 40
SIZE = HEIGHT, WIDTH = 720, 1280
NAMES = ["background", *(f"kind {letter}" for letter in "abcdefg")]
PALETTE = np.array([voc_colour(value) for value in range(256)], np.uint8)
LABELLED = Request("train", labels=True)


def outlines(seed):
    """Each a class id and its corners."""
    random, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    for _ in range(SHAPES):
        radii = random.uniform(20, 200) * random.uniform(0.8, 1, (CORNERS, 1))
        corners = random.uniform(0, 1, 2) * (WIDTH, HEIGHT) + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
        yield int(random.integers(1, len(NAMES))), corners.round(2)


def ids_of(seed):
    label = Image.new("L", (WIDTH, HEIGHT))
    for class_id, corners in outlines(seed):
        ImageDraw.Draw(label).polygon(corners.ravel().tolist(), class_id)
    return np.array(label)


def photographs(folder, count):
    """Links to one file, since no contender decodes them."""
    first = write(folder / "0.jpg", np.zeros((*SIZE, 3), np.uint8))
    for index in range(1, count):
        os.link(first, folder / f"{index}.jpg")


def write_labelme(root, count):
    photographs(root, count)
    shapes = [[(NAMES[i], "polygon", corners.tolist()) for i, corners in outlines(seed)] for seed in range(FRAMES)]
    for index in range(count):
        labelme_file(root / f"{index}.json", shapes[index % FRAMES], SIZE)


def write_coco(root, count, as_runs=False):
    def segmentation(corners):
        polygons = [corners.ravel().tolist()]
        return {"size": SIZE, "counts": rle.frPyObjects(polygons, *SIZE)[0]["counts"].decode()} if as_runs else polygons

    photographs(root / "images", count)
    shapes = [[(i, json.dumps(segmentation(corners))) for i, corners in outlines(seed)] for seed in range(FRAMES)]
    annotations = ",".join(
        f'{{"image_id": {index}, "category_id": {class_id}, "iscrowd": 0, "segmentation": {outline}}}'
        for index in range(count)
        for class_id, outline in shapes[index % FRAMES]
    )
    images = [{"id": index, "file_name": f"{index}.jpg", "height": HEIGHT, "width": WIDTH} for index in range(count)]
    rest = json.dumps({"images": images, "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)]})
    text(root / "annotations.json", f'{rest[:-1]}, "annotations": [{annotations}]}}')


def write_masks(images, labels, save, listing, line, root, count):
    photographs(root / images, count)
    for index in range(count):
        path = root / labels.format(index)
        os.link(root / labels.format(index % FRAMES), path) if index >= FRAMES else save(path, ids_of(index))
    lines = (line.format(i, name, ",".join(map(str, PALETTE[i]))) for i, name in enumerate(NAMES))
    text(root / listing, "\n".join(lines))


def plain_labelme(root):
    for path in sorted(root.glob("*.json")):
        document = json.loads(path.read_text())
        label = Image.new("L", (document["imageWidth"], document["imageHeight"]))
        draw = ImageDraw.Draw(label)
        for shape in document["shapes"]:
            draw.polygon([tuple(point) for point in shape["points"]], NAMES.index(shape["label"]))
        yield np.array(label)


def plain_coco(root):
    document, by_image = json.loads((root / "annotations.json").read_text()), {}
    for annotation in document["annotations"]:
        by_image.setdefault(annotation["image_id"], []).append(annotation)
    for image in document["images"]:
        label = np.zeros(SIZE, np.uint8)
        for annotation in by_image[image["id"]]:
            runs = annotation["segmentation"]
            runs = rle.merge(rle.frPyObjects(runs, *SIZE)) if isinstance(runs, list) else runs
            label[rle.decode(runs) > 0] = annotation["category_id"]
        yield label


def plain_masks(root):
    return (np.array(Image.open(path)) for path in sorted(root.rglob("*.png")))


def plain_colours(root):
    for colours in plain_masks(root):
        label = np.zeros(SIZE, np.uint8)
        for class_id in range(len(NAMES)):
            label[(colours == PALETTE[class_id]).all(-1)] = class_id
        yield label


def ours(root):
    dataset = open_dataset(root, LABELLED)
    return (dataset.read_label(frame.label) for frame in dataset.frames)


VOC = partial(write_masks, "JPEGImages", "SegmentationClass/{}.png")
LAYOUTS = {
    "labelme": (write_labelme, plain_labelme),
    "COCO, polygons": (write_coco, plain_coco),
    "COCO, run lengths": (partial(write_coco, as_runs=True), plain_coco),
    "Pascal VOC": (partial(VOC, partial(with_palette, colours=PALETTE), "class_names.txt", "{1}"), plain_masks),
    "CVAT": (partial(VOC, lambda path, ids: write(path, PALETTE[ids]), "labelmap.txt", "{1}:{2}::"), plain_colours),
    "Roboflow": (partial(write_masks, "", "{}_mask.png", write, "_classes.csv", "{0}, {1}"), plain_masks),
    "mmsegmentation": (partial(write_masks, "img_dir", "ann_dir/{}.png", write, "classes.txt", "{1}"), plain_masks),
}
GROWN = dict.fromkeys(("labelme", "Pascal VOC", "Roboflow"), (5000, 20_000)) | {"COCO, polygons": (15_000, 60_000)}


def count_labelled(read, root, totals):
    totals.add(sum(map(np.count_nonzero, read(root))))


def readers():
    print("| Layout | segfast | Plain loop | Speedup, with its range |\n|---|--:|--:|--:|")
    for name, (build, plain) in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            build(root := Path(folder), FRAMES)
            totals = set()
            rounds = cpu_seconds_in_turns(
                [partial(count_labelled, read, root, totals) for read in (ours, plain)], ROUNDS
            )
        assert len(totals) == 1, "not the same work"
        mine, theirs = (1000 * statistics.median(side) / FRAMES for side in rounds)
        ratios = sorted(theirs / mine for mine, theirs in zip(*rounds, strict=True))
        spread = f"{statistics.median(ratios):.2f}× ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"| {name} | {mine:.2f} ms | {theirs:.2f} ms | {spread} |", flush=True)


def growth():
    print("| Layout | Images | JSON | Time to open | Peak memory |\n|---|--:|--:|--:|--:|")
    for name, counts in GROWN.items():
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                LAYOUTS[name][0](root := Path(folder), count)
                size, peak = sum(path.stat().st_size for path in root.glob("*.json")), watch_memory()
                start, frames = time.process_time(), len(open_dataset(root, LABELLED))
                seconds = time.process_time() - start
                megabytes = 1000 * peak().get("peak_gigabytes", float("nan"))
            assert frames == count
            print(f"| {name} | {count:,} | {size / 1e6:.0f} MB | {seconds:.2f} s | {megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    gc.freeze()  # or one collection in some case would walk every imported module
    for part in (readers, growth):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
