"""What other projects' files say about a model, beyond what its tensors' shapes show."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...classes import CITYSCAPES, Classes
from ...errors import SegfastError
from ...files import MAX_TEXT_BYTES, read_text
from ...reading import Reading
from ..config import MitConfig, ModelConfig

CONFIG_NAME, PREPROCESSOR_NAME = "config.json", "preprocessor_config.json"
READING_KEY = "segfast_reading"  # our own addition to the settings that we export

# Settings that change the function and no shape, with the one value of each that segfast computes.
_FIXED = {
    "strides": [4, 2, 2, 2],
    "hidden_act": "gelu",
    "qk_scale": None,
    "align_corners": False,
    "interpolate_mode": "bilinear",
    "dilations": [1, 6, 12, 18],
}


@dataclass(frozen=True)
class Description:
    heads: tuple[int, ...] = MitConfig.heads
    classes: Classes | None = None
    mean: tuple[float, ...] = ModelConfig.mean  # in the order of the channels that the weights expect
    std: tuple[float, ...] = ModelConfig.std
    bgr: bool = False
    short_side: int | None = None
    reading: Reading = Reading()


def transformers_settings(folder: Path) -> dict[str, Any]:
    settings = _read_json(folder / CONFIG_NAME)
    _check_fixed(settings)
    return settings


def from_transformers(folder: Path) -> Description:
    config, preprocessor = transformers_settings(folder), _read_json(folder / PREPROCESSOR_NAME)
    try:
        labels = config.get("id2label") or {}
        description = Description(
            heads=tuple(map(int, config.get("num_attention_heads", Description.heads))),
            classes=_classes([labels[key] for key in sorted(labels, key=int)]),
            reading=_reading(config),
        )
        return _with_preprocessor(description, preprocessor)
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise SegfastError(f"has a {CONFIG_NAME} or {PREPROCESSOR_NAME} that is not transformers': {error}.") from None


def _with_preprocessor(description: Description, settings: dict[str, Any]) -> Description:
    """Its mean and deviation apply to rescaled pixels, and ours to pixels from 0 to 255."""
    unit = 1 / settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    mean = settings.get("image_mean") or [value / 255 for value in description.mean]
    std = settings.get("image_std") or [value / 255 for value in description.std]
    if not settings.get("do_normalize", True):
        mean, std = 0, 1
    size = settings.get("size") if settings.get("do_resize", True) else None
    short_side = size.get("shortest_edge") if isinstance(size, dict) else None
    return replace(description, mean=_per_channel(mean, unit), std=_per_channel(std, unit), short_side=short_side)


def from_openmmlab(meta: dict[str, Any]) -> Description:
    """From the `meta` of mmcv, under DAFormer, MemCDT and mmsegmentation 0.x, or of mmengine."""
    dataset = _section(meta, "dataset_meta")
    classes = _classes(meta.get("CLASSES", dataset.get("classes")), meta.get("PALETTE", dataset.get("palette")))
    config = _parse_config(meta.get("config", meta.get("cfg")))
    model = _section(config, "model")
    for part in ("backbone", "decode_head"):
        for settings in _dicts(model.get(part)):
            _check_fixed(settings)
    heads = _section(model, "backbone").get("num_heads")
    description = Description(tuple(heads) if isinstance(heads, list) else Description.heads, classes)
    description = replace(description, reading=_reading(meta))

    # Variables at the top of a config may be stale. What the model or the data pipelines hold is what ran.
    for settings in _dicts([model.get("data_preprocessor"), config.get("data"), config.get("img_norm_cfg")]):
        if settings.get("mean") and settings.get("std"):
            is_rgb = settings.get("to_rgb", settings.get("bgr_to_rgb", settings.get("type") != "SegDataPreProcessor"))
            mean, std = _per_channel(settings["mean"]), _per_channel(settings["std"])
            return replace(description, mean=mean, std=std, bgr=not is_rgb)
    return description


def _reading(settings: dict[str, Any]) -> Reading:
    stated = _section(settings, READING_KEY)
    return Reading(bands=stated.get("bands"), value_range=stated.get("value_range"))


def _parse_config(text: object) -> dict[str, Any]:
    """A config is Python source, a list of assignments. It is parsed, and never run."""
    try:
        statements = ast.parse(text).body if isinstance(text, str) and len(text) <= MAX_TEXT_BYTES else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # a printed object is no Python
        return {}
    return {ast.unparse(each.targets[0]): _value(each.value) for each in statements if isinstance(each, ast.Assign)}


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Constant(value):
            return value
    return None


def _section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return section if isinstance(section := settings.get(name), dict) else {}


def _dicts(value: object) -> Iterator[dict[str, Any]]:
    """Every dict in a nest of dicts and lists, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _dicts(item)


def _check_fixed(settings: dict[str, Any]) -> None:
    for name, supported in _FIXED.items():
        if settings.get(name, supported) != supported:
            raise SegfastError(f"has {name} = {settings[name]}, and segfast computes only {supported}.")


def _classes(names: object, palette: object = None) -> Classes | None:
    if not (names and isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names)):
        return None
    if tuple(names) == CITYSCAPES.names:
        return CITYSCAPES
    rows = palette if isinstance(palette, list | tuple) else ()
    colours = tuple((row[0], row[1], row[2]) for row in rows if _is_colour(row))
    return Classes(tuple(map(str, names)), colours if len(set(colours)) == len(rows) == len(names) else ())


def _is_colour(row: object) -> bool:
    return (
        isinstance(row, list | tuple) and len(row) == 3 and all(type(part) is int and 0 <= part < 256 for part in row)
    )


def _per_channel(values: float | list[float], unit: float = 1) -> tuple[float, ...]:
    listed = values if isinstance(values, list) else [values]
    return tuple(round(float(value) * unit, 9) for value in (listed * 3 if len(listed) == 1 else listed))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(read_text(path)) if path.is_file() else {}
    except (json.JSONDecodeError, SegfastError) as error:
        raise SegfastError(f"has a {path.name} that is not JSON: {error}".removesuffix(".") + ".") from None
    if not isinstance(settings, dict):
        raise SegfastError(f"has a {path.name} that holds no named settings.")
    return settings
