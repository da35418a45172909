"""Carry out one plan in its folder: start or resume it, train, and leave its results."""

from .. import runtime, self_check
from ..console import messages
from ..errors import if_out_of_memory
from ..inference.predictor import Predictor
from ..inference.scores import Scores
from ..models.config import encoder_name
from ..models.weights import storage
from ..models.weights.loading import load
from . import checkpoints, figures
from .choices import choose, keep_paths, runtime_for, with_paths
from .journal import JPEG_QUALITY, Journal, read_lines
from .loop import Loop
from .ranks import Ranks
from .recipes import Plan
from .run_folder import RunFolder
from .stepper import PRETRAINED_HEAD_FACTOR, Stepper
from .trial import try_out
from .validation import validate


def carry_out(plan: Plan, folder: RunFolder, ranks: Ranks) -> Scores | None:
    settings, method = plan.settings, plan.method
    assert settings.steps and settings.batch_size and settings.crop and settings.lr is not None
    ranks.from_first(lambda: folder.take(settings, ranks.count))
    done = ranks.from_first(lambda: checkpoints.steps_saved(folder))
    choices = choose(plan, ranks, ranks.from_first(folder.kept_choices))
    where = runtime_for(choices, settings, ranks)
    method.lean = choices.order == "lean"
    keep_paths(choices)

    if not done:  # one seed gives other weights on another kind of processor
        ranks.copy_from_first(method.state_dict().values())
    head_factor = 1.0 if settings.init == "random" else PRETRAINED_HEAD_FACTOR
    stepper = Stepper(method, where, settings.steps, settings.lr, head_factor)
    if done:
        checkpoints.restore(stepper, folder, done)
    _announce(plan, where, ranks, done)
    if settings.fused:
        failures = try_out(stepper, settings.batch_size, settings.crop, ranks)
        self_check.report_obstacles(where.device, already_told=failures)
        choices = with_paths(choices, where.device)

    loop = Loop(plan, stepper, ranks, journal=None, saver=None)
    if ranks.is_first:
        folder.begin(settings, choices)
        loop.journal, loop.saver = Journal(folder, done), checkpoints.Saver(stepper, folder, done)
        if done:  # in case the run stopped between the two files
            with folder.if_writing_fails():
                storage.save(method.student, folder.model)
    try:
        loop.train(done)
    finally:
        stepper.release()
    messages.print(f"Saved {folder.model}")

    with if_out_of_memory("Out of memory on whole images. The model is saved; see `segfast evaluate --help`."):
        scores = loop.last_scores
        if plan.val and not scores:
            scores = validate(method.student, plan.val, str(where.device), ranks)
        ranks.from_first(lambda: _leave_results(plan, scores, folder, str(where.device)))
    return scores


def _announce(plan: Plan, where: runtime.Runtime, ranks: Ranks, done: int) -> None:
    settings, config = plan.settings, plan.method.student.config
    data = " and ".join(f"{len(crops.dataset)} {crops.role} images" for crops in plan.crops)
    processes = f", in {ranks.count} processes" if ranks.count > 1 else ""
    messages.print(
        f"{settings.recipe}: {encoder_name(config.encoder)} with the {config.head} head, {data}, on {where}{processes}."
    )
    messages.print(f"Starting from {settings.init or 'ImageNet'} weights, into {settings.out}")
    if plan.method.lean and settings.order == "auto":
        messages.print("The branches run in turn, since one batch of them would not fit in memory.")
    if done:
        messages.print(f"Resuming at step {done} of {settings.steps}.")


def _leave_results(plan: Plan, scores: Scores | None, folder: RunFolder, device: str) -> None:
    folder.previous_checkpoint.unlink(missing_ok=True)
    if scores:
        folder.write_json(folder.scores, scores.as_json())
    predictor = Predictor(load(folder.model), runtime.for_inference(device))
    for path, picture in (
        (folder.curves, figures.curves(read_lines(folder.metrics))),
        (folder.overlays, figures.overlays(predictor, plan.val or plan.crops[-1].dataset)),
    ):
        with folder.writing(path) as partial:
            picture.save(partial, quality=JPEG_QUALITY)
