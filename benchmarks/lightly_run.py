"""lightly-train's linear head on a frozen DINOv2-S, for time_to_score.py, which starts this in lightly-train's Python.

It is under the AGPL, so it has an environment of its own, and nothing else imports it.
"""

import json
import os
import sys
from pathlib import Path

os.environ["LIGHTLY_TRAIN_EVENTS_DISABLED"] = "1"  # its telemetry

import lightly_train

camvid, weights, out = map(Path, sys.argv[1:4])
options = json.loads(sys.argv[4])
splits = {
    split: {"images": camvid / name / "images", "masks": camvid / name / "labels"}
    for split, name in (("train", "day"), ("val", "dusk_val"))
}
lightly_train.train_semantic_segmentation(
    out=out,
    model="dinov2/vits14-noreg-notpretrained-linear",  # or it would download the weights from Meta
    model_args={"backbone_weights": weights} | options.pop("model_args", {}),
    data=splits | {"classes": dict(enumerate((camvid / "classes.txt").read_text("utf-8").split()))},
    num_workers=0,
    **options,
)
