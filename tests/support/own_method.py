"""A user's method, written against public names only: a teacher, a cross branch, a draw, a schedule and a buffer."""

import torch

import segfast


class SelfTraining(segfast.Method):
    def __init__(self, student):
        cross = segfast.Cross(queries="target", keys_and_values="source", detached="q", averaged=True)
        branches = [segfast.Branch("source"), segfast.Branch("crossed", "target", 0.5, cross), segfast.Branch("target")]
        super().__init__(student, branches, teacher=True)
        self.register_buffer("mean_confidence", torch.zeros(()))

    def draws(self, crop):
        return {"gain": 1}

    def schedule(self, step, steps):
        return {"teacher_rate": 0.1, "ramp": step / steps}

    def inputs(self, batch):
        target, inside = self.pixels(batch["target_image"]), batch["target_inside"]

        def labels():
            classes, confidence = self.pseudo_labels(target, inside)
            self.mean_confidence.lerp_(confidence.mean(), 0.5)
            weight = batch["ramp"] * inside * (confidence > self.mean_confidence)
            return segfast.Labels(classes, weight, {"mean_confidence": self.mean_confidence.clone()})

        source = self.normalised(self.pixels(batch["source_image"]), batch["source_inside"])
        return {
            "source": segfast.Input(source, segfast.Labels(batch["source_label"])),
            "target": segfast.Input(
                self.normalised(target * batch["gain"][..., None, None], inside), self.aside(labels)
            ),
        }


def trainer(callbacks=(), **given):
    options = segfast.Options(**{"steps": 4, "crop": 32, "log_every": 1, "save_every": 2, "device": "cpu"} | given)
    data = segfast.open_data(options)
    torch.manual_seed(0)
    model = segfast.create("mit_tiny", classes=data.classes, head_width=16, init="random")
    return segfast.Trainer(SelfTraining(model), data, options, callbacks)


def train_twice(data, folder):
    for name in ("first", "second"):
        trainer(**data, out=folder / name).fit()
