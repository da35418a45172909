"""Video files. They are only ever decoded from the start, since OpenCV's seeking misses in many, such as phones'."""

import math
import os
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeGuard

import cv2

from ..errors import SegfastError
from ..files import file_digest
from .cache.memos import remembered
from .dataset import Array, Dataset, Frame
from .excerpts import Excerpt, Source
from .faults import Fault
from .images import MAX_PIXELS, TOO_LARGE
from .parallel import in_parallel, spread

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".flv")
MAX_FRAMES = 1000  # that a dataset takes of one video. Neighbours are much alike, and each takes room in the cache
DEFAULT_RATE = 25.0
_WIDE_GREY = b"Y1\0"  # starts FFmpeg's tag for one band of more than 8 bits, which OpenCV cuts to its top 8


def is_video(source: Source) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


@dataclass(frozen=True)
class Video:
    path: Path
    packets: int  # as a rule one for each frame, but a trimmed video hides some
    seconds: float
    stated_seconds: float

    @staticmethod
    def open(path: Path) -> "Video":
        """Goes through the file without decoding it."""
        with _released(_capture(path)) as capture:
            rate = capture.get(cv2.CAP_PROP_FPS)
            interval = 1 / (rate if 0 < rate < math.inf else DEFAULT_RATE)
            stated, packets, last = capture.get(cv2.CAP_PROP_FRAME_COUNT) * interval, 0, 0.0
            capture.set(cv2.CAP_PROP_FORMAT, -1)
            while capture.grab():
                packets, last = packets + 1, max(last, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        if not packets:
            raise _unreadable(path)
        return Video(path, packets, max(last + interval, packets * interval), stated)

    @property
    def rate(self) -> float:
        """Frames a second, on average."""
        return self.packets / self.seconds

    @property
    def notes(self) -> list[str]:
        if self.seconds > self.stated_seconds - 1:  # its sound may go on a little longer
            return []
        return [f"The pictures of {self.path} end after {self.seconds:.0f} of its {self.stated_seconds:.0f} seconds."]

    def frames(self) -> Generator[Array, None, None]:
        """Each as (H, W, 3) RGB, upright."""
        with _released(_capture(self.path)) as capture:
            if not capture.grab():
                raise _unreadable(self.path)
            yield _retrieved(capture, self.path)
            while capture.grab():
                yield _retrieved(capture, self.path)


@dataclass(frozen=True)
class VideoFrame(Excerpt):
    number: int  # from 0
    file_digest: str

    @property
    def digest(self) -> str:
        """Not of its pixels, which another machine's decoder may round differently."""
        return f"{self.file_digest}:{self.number}"

    def read(self) -> Array:
        return _cursor.read(self.file, self.number)


class _Listing(NamedTuple):
    length: int  # the frames that it decodes to; 0 if it cannot be read
    digest: str
    remarks: list[str]  # its notes, or why it cannot be read


def with_video_frames(dataset: Dataset) -> Dataset:
    """Each of its videos gives way to frames that are spread evenly over it."""
    if not (videos := [frame.image for frame in dataset.frames if is_video(frame.image)]):
        return dataset
    listings = dict(zip(videos, remembered(dataset, "videos", videos, lambda: _listings(videos)), strict=True))
    frames, faults, notes = [], list(dataset.faults), list(dataset.notes)
    for frame in dataset.frames:
        if not is_video(path := frame.image):
            frames.append(frame)
            continue
        length, digest, remarks = listings[path]
        numbers = spread(range(length), MAX_FRAMES)
        frames += (Frame(f"{frame.name}/{n:06}", VideoFrame(path, f"frame {n}", n, digest)) for n in numbers)
        if length:
            notes += [*remarks, f"Using {len(numbers):,} of the {length:,} frames of {path}."]
        else:
            faults += (Fault("video", remark) for remark in remarks)
    return replace(dataset, frames=tuple(frames), faults=tuple(faults), notes=tuple(notes))


def _listings(videos: list[Path]) -> list[_Listing]:
    def listing(path: Path) -> _Listing:
        with _released(_capture(path)) as capture:
            if not (length := sum(iter(capture.grab, False))):
                raise _unreadable(path)
        return _Listing(length, file_digest(path), Video.open(path).notes)

    outcomes = in_parallel(listing, videos, "Counting the videos' frames")
    return [_Listing(0, "", [str(each)]) if isinstance(each, SegfastError) else each for each in outcomes]


class _Cursor(threading.local):
    """Each thread keeps its place in one video, so that frames which are asked for in order are decoded once."""

    key: object = None
    capture: cv2.VideoCapture
    position: int

    def read(self, path: Path, number: int) -> Array:
        key = os.getpid(), path, path.stat().st_ctime_ns  # a forked process must not move its parent's place
        if key != self.key or number < self.position:
            self.capture = _capture(path, cv2.CAP_PROP_N_THREADS, 1)  # FFmpeg's threads would not survive a fork
            self.key, self.position = key, -1
        while self.position < number:
            if not self.capture.grab():
                raise _unreadable(path)
            self.position += 1
        return _retrieved(self.capture, path)


_cursor = _Cursor()


def opencv_name(path: Path) -> str:
    """Absolute, so that FFmpeg takes no part of it for a protocol."""
    try:
        return str(path.absolute()).encode().decode()
    except UnicodeEncodeError:  # OpenCV would crash
        raise SegfastError(
            f"The name {str(path)!a} is not valid Unicode, which a video's must be. Rename it."
        ) from None


def _capture(path: Path, *properties: int) -> cv2.VideoCapture:
    capture = cv2.VideoCapture(opencv_name(path), cv2.CAP_FFMPEG, properties)
    if not capture.isOpened():
        raise _unreadable(path)
    if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
        raise SegfastError(f"{path} {TOO_LARGE}")
    if int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)).to_bytes(8, "little", signed=True).startswith(_WIDE_GREY):
        raise SegfastError(f"{path} holds grey values of more than 8 bits. Export its frames as 16-bit PNG or TIFF.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


@contextmanager
def _released(capture: cv2.VideoCapture) -> Iterator[cv2.VideoCapture]:
    try:
        yield capture
    finally:
        capture.release()


def _retrieved(capture: cv2.VideoCapture, path: Path) -> Array:
    is_read, bgr = capture.retrieve()
    if not is_read:
        raise _unreadable(path)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)


def _unreadable(path: Path) -> SegfastError:
    return SegfastError(f"{path} cannot be read as a video. Convert it to H.264 in an .mp4 file, or remove it.")
