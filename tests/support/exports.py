"""Small datasets as labelling tools export them. All show the same scenes, in which every class is a rectangle."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from segfast.data.layouts.voc import voc_colour
from tests.support.builders import scene, write

NAMES = ("background", "sky", "box")
SIZE = (48, 64)
SPLITS = {"train": (0, 1, 2), "val": (3, 4)}
FRAMES = [(split, index) for split, indices in SPLITS.items() for index in indices]
COLOURS = np.array([(0, 0, 0), (50, 183, 250), (250, 50, 83)], np.uint8)


def photograph(path, index):
    return write(path, scene(index)[0])


def with_palette(path, indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8")
    return path


def rectangles(index):
    """Each name, with the first and last column and row that it covers. The box covers part of the sky."""
    rows, columns = np.nonzero(scene(index)[1] == 2)
    box = map(int, (columns.min(), rows.min(), columns.max(), rows.max()))
    return [("sky", 0, 0, SIZE[1] - 1, SIZE[0] // 3 - 1), ("box", *box)]


def labelme_file(path, shapes, size=SIZE, **more):
    shapes = [
        {"label": name, "shape_type": kind, "points": points, **dict(rest)} for name, kind, points, *rest in shapes
    ]
    known = {"imagePath": f"{path.stem}.jpg", "imageData": None, "imageHeight": size[0], "imageWidth": size[1]}
    return text(path, {"version": "5.5.0", "flags": {}, "shapes": shapes} | known | more)


def labelme(root, embedded=False):
    for split, index in FRAMES:
        image = photograph(root / split / f"{index}.jpg", index)
        shapes = [(name, "polygon", [[a, b], [c, b], [c, d], [a, d]]) for name, a, b, c, d in rectangles(index)]
        data = base64.b64encode(image.read_bytes()).decode() if embedded else None
        labelme_file(image.with_suffix(".json"), shapes, imageData=data)
        if embedded:
            image.unlink()
    text(root / "labels.txt", "__ignore__\n_background_\nsky\nbox\n")
    return root


def coco_document(file_names, categories=((3, "sky"), (7, "box"))):
    """`file_names` are by the index of their scene. A polygon's points are the corners of pixels."""
    for library in ("msgspec", "pycocotools"):
        pytest.importorskip(library)
    ids = {name: number for number, name in categories}
    return {
        "images": [{"id": i, "file_name": name, "height": SIZE[0], "width": SIZE[1]} for i, name in file_names.items()],
        "annotations": [
            {"image_id": i, "category_id": ids[name], "segmentation": [[a, b, c + 1, b, c + 1, d + 1, a, d + 1]]}
            for i in file_names
            for name, a, b, c, d in reversed(rectangles(i))
        ],
        "categories": [{"id": number, "name": name, "supercategory": "project"} for number, name in categories],
    }


def coco(root, images="{split}2017", annotations="annotations/instances_{split}2017.json", name="{index}.jpg", **more):
    for split, indices in SPLITS.items():
        for index in indices:
            photograph(root / images.format(split=split) / f"{index}.jpg", index)
        names = {index: name.format(index=index) for index in indices}
        text(root / annotations.format(split=split), coco_document(names, **more))
    return root


def voc(root):
    palette = [voc_colour(value) for value in range(256)]
    for _, index in FRAMES:
        image = photograph(root / "JPEGImages" / f"{index}.jpg", index)
        for folder in ("SegmentationClass", "SegmentationObject"):
            with_palette(root / folder / f"{index}.png", scene(index)[1], palette)
        photograph(root / "SegmentationClassVisualization" / image.name, index)
    for split, indices in (*SPLITS.items(), ("trainval", range(5))):
        text(root / "ImageSets/Segmentation" / f"{split}.txt", "".join(f"{index}\r\n" for index in indices))
    text(root / "class_names.txt", "\n".join(NAMES))
    return root


def cvat(root):
    for _, index in FRAMES:
        photograph(root / "JPEGImages" / f"{index}.png", index)
        write(root / "SegmentationClass" / f"{index}.png", COLOURS[scene(index)[1]])
    for name, split in (("Train", "train"), ("Validation", "val")):
        text(root / "ImageSets/Segmentation" / f"{name}.txt", "\n".join(map(str, SPLITS[split])))
    lines = (f"{name}:{','.join(map(str, colour))}::\n" for name, colour in zip(NAMES, COLOURS, strict=True))
    text(root / "labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(lines))
    return root


def masks(root, images, labels, listing="classes.txt", lines="background\nsky\nbox"):
    """`images` and `labels` are patterns for their paths."""
    for split, index in FRAMES:
        words = {"split": split, "valid": split.replace("val", "valid"), "index": index}
        photograph(root / images.format(**words), index)
        write(root / labels.format(**words), scene(index)[1])
        text(root / listing.format(**words), lines)
    return root


def roboflow(root):
    table = "Pixel Value, Class\n0, background\n1, sky\n2, box"
    stem = "{valid}/{index}_jpg.rf.9f2c"
    return masks(root, f"{stem}.jpg", f"{stem}_mask.png", "{valid}/_classes.csv", table)
