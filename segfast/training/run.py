"""Run a recipe from start to scores."""

import os
from dataclasses import replace

import torch

from .. import runtime
from ..console import messages
from ..data.sampling import Batches
from ..inference.predictor import Predictor
from ..inference.scores import Scores, score
from ..models.config import encoder_name
from ..models.loading import load
from . import loop
from .recipes import Plan, check_data, make_plan, open_data
from .run_folder import RunFolder
from .settings import Settings
from .stepper import PRETRAINED_HEAD_FACTOR, Stepper


def run(given: Settings) -> Scores | None:
    """Train, save, and score on `val` if there is one."""
    settings = given.resolved()
    assert settings.out is not None
    where = runtime.for_training(settings.device, settings.precision, settings.fused)
    if settings.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if settings.recipe != "misfit":
        RunFolder(settings.out).check_free_for(settings, only_given=True)
        return _carry_out(make_plan(settings), where)

    # Adaptation has the run folder, and pre-training a folder inside it.
    first_out = settings.out / "pretrain"
    pretraining = replace(settings.as_stage("misfit-pretrain"), out=first_out)
    adaptation = replace(given, out=settings.out).adaptation_stage(first_out).resolved()
    RunFolder(settings.out).check_free_for(adaptation, only_given=True)
    plan = make_plan(pretraining)
    if pretraining.style != "target":  # the second stage's data, before the first one's hours
        check_data(open_data(settings, "target", settings.fusion != "none"), plan.settings.near)
    _carry_out(plan, where)
    del plan
    return _carry_out(make_plan(adaptation), where)


def _carry_out(plan: Plan, where: runtime.Runtime) -> Scores | None:
    settings, method, config = plan.settings, plan.method, plan.method.student.config
    assert settings.out and settings.steps and settings.batch_size and settings.lr is not None
    head_factor = 1.0 if settings.init == "random" else PRETRAINED_HEAD_FACTOR
    stepper = Stepper(method, where, settings.steps, settings.lr, head_factor)
    folder = RunFolder(settings.out)
    first_step = folder.begin(settings, stepper)

    data = " and ".join(f"{len(crops.dataset)} {crops.role} images" for crops in plan.crops)
    messages.print(
        f"{settings.recipe}: {encoder_name(config.encoder)} with the {config.head} head, {data}, on {where}."
    )
    messages.print(f"Starting from {settings.init or 'ImageNet'} weights, into {settings.out}")
    if settings.fused:
        runtime.report_fallbacks(where.device)
    if first_step:
        messages.print(f"Resuming at step {first_step} of {settings.steps}.")
    batches = Batches(plan.crops, method.draws_per_item(), settings.batch_size, settings.seed)
    loop.train(stepper, batches, folder, settings, first_step)
    messages.print(f"Saved {folder.model}")

    if plan.val is None:
        return None
    # Scored from the saved file, exactly as `segfast evaluate` would.
    scores = score(Predictor(load(folder.model), runtime.for_inference(settings.device)), plan.val)
    folder.write_scores(scores.as_json())
    return scores
