"""A run's numbers and panels, as `metrics.jsonl`, as pictures and as TensorBoard's events."""

import io
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from .run_folder import RunFolder

Line = dict[str, float]

JPEG_QUALITY = 90
BOARD_SIDE = 1280  # TensorBoard's checksum runs in Python, so it gets a small copy of each panel


def read_lines(path: Path) -> list[Line]:
    """Those that are whole: a kill or a full disk may cut the last one short."""
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            lines.append(json.loads(text))
    return [line for line in lines if isinstance(line, dict) and "step" in line]


class RunLog:
    """Nothing is buffered and no thread writes, so a kill loses nothing and a full disk is an error in its place."""

    def __init__(self, folder: RunFolder, done: int) -> None:
        """What came after step `done` is forgotten, since those steps will be taken again."""
        self.folder = folder
        self._events = folder.tensorboard / f"events.out.tfevents.{time.time():.6f}.segfast"  # read in name order
        kept = [line for line in read_lines(folder.metrics) if line["step"] <= done]
        with folder.writing(folder.metrics) as partial:
            partial.write_text("".join(json.dumps(line) + "\n" for line in kept))
        with folder.if_writing_fails():
            for each in (folder.tensorboard, folder.panels):
                each.mkdir(exist_ok=True)
            for path in folder.panels.glob("step-*.jpg"):
                if (step := path.stem.removeprefix("step-")).isdecimal() and int(step) > done:
                    path.unlink()
        self._add_event(file_version="brain.Event:2")
        self._add_event(step=done + 1, session_log=SessionLog(status=SessionLog.START))  # drops that step and later

    def log(self, step: int, values: Line) -> None:
        values = {name: float(value) for name, value in values.items()}  # a callback may have added a tensor
        with self.folder.if_writing_fails(), self.folder.metrics.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._add_event(step=step, summary=Summary(value=scalars))

    def show(self, step: int, panel: Image.Image) -> None:
        with self.folder.writing(self.folder.panels / f"step-{step:06}.jpg") as partial:
            panel.save(partial, quality=JPEG_QUALITY)
        small, encoded = panel.copy(), io.BytesIO()
        small.thumbnail((BOARD_SIDE, BOARD_SIDE))
        small.save(encoded, "JPEG")
        image = Summary.Image(
            height=small.height, width=small.width, colorspace=3, encoded_image_string=encoded.getvalue()
        )
        self._add_event(step=step, summary=Summary(value=[Summary.Value(tag="panel", image=image)]))

    def _add_event(self, **fields: Any) -> None:
        with self.folder.if_writing_fails(), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
