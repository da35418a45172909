"""Keeping the frames that are scored apart from those whose labels are trained on. Frames are told by their bytes."""

from collections.abc import Collection, Sequence

from ..console import messages
from ..errors import SegfastError
from .survey import Survey

HELD_OUT_EVERY = 10


def held_out(sources: Sequence[Survey], val: Survey) -> set[str]:
    """The images that training must give up, so that `val` has something to score. As a rule there are none."""
    in_sources, in_val = {image for source in sources for image in source.images}, set(val.images)
    if not in_val <= in_sources:
        return set()
    if all(not set(source.images) <= in_val for source in sources):
        return in_val
    return every_tenth_place(val)  # one dataset in both roles, as with SYNTHIA and SELMA, which come unsplit


def every_tenth_place(survey: Survey) -> set[str]:
    places = [frame.place or frame.name for frame in survey.dataset.frames]
    held = set(sorted(set(places))[::HELD_OUT_EVERY])
    return {image for image, place in zip(survey.images, places, strict=True) if place in held}


def without(survey: Survey, images: Collection[str], reason: str, remedy: str) -> Survey:
    """`reason` says what is true of the frames that go."""
    kept = [image not in images for image in survey.images]
    if not any(kept):
        raise SegfastError(f"Every frame of {survey.dataset.root} is {reason}. {remedy}")
    if not all(kept):
        messages.print(f"Leaving out {kept.count(False)} of the {len(kept)} frames of {survey.dataset.root}: {reason}.")
    return survey.only(kept)
