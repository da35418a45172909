"""Scoring a copy of the student, which leaves training as it was."""

from .. import self_check
from ..data.dataset import Dataset
from ..inference.predictor import Predictor
from ..inference.scores import Scores, score
from ..models.segmenter import Segmenter
from ..runtime import for_inference
from .checkpoints import model_around, on_host
from .distributed import Ranks
from .logs import Line


def validate(student: Segmenter, dataset: Dataset, device: str, ranks: Ranks) -> Scores:
    """What `segfast evaluate` would give on the model if it were saved now. Every rank takes part."""
    model = model_around(student.config, on_host(student.state_dict()))
    ranks.copy_from_first(model.buffers())  # BatchNorm's statistics are each rank's own, and the first's are saved
    with self_check.kept_apart():
        return score(Predictor(model, for_inference(device)), dataset, ranks.hosts)


def as_metrics(scores: Scores) -> Line:
    found = scores.as_json()
    means = {f"val_{name}": value for name, value in found.items() if name.startswith("miou")}
    classes = {f"val_iou/{name}": value for name, value in found["iou"].items()}
    return {name: value for name, value in (means | classes).items() if value is not None}
