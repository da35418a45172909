"""The MISFIT paper's Table 3 on the demo's scenes: `python -m benchmarks.misfit_ablation`."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from segfast.data.scenes import write_scenes
from segfast.training.demo import on_scenes
from segfast.training.run import run
from segfast.training.settings import Settings

SEEDS = (0, 1, 2)
# fusion, style, and the entropy's weight where there is self-training
ROWS = {
    "RGB": ("none", "none", None),
    "RGB, self-training": ("none", "none", 0.0),
    "RGB-D": ("key-swap", "none", None),
    "RGB-D, self-training": ("key-swap", "none", 0.0),
    "RGB-D, self-training, style": ("key-swap", "target", 0.0),
    "RGB-D, self-training, style, entropy": ("key-swap", "target", 1.0),
}


def miou(root, seed, fusion, style, entropy_weight):
    """Rows share their pre-training: a finished run is only scored again."""
    demo = on_scenes(Settings("misfit", fused=True, seed=seed, fusion=fusion, style=style), root / "scenes")
    pretraining = replace(demo.as_stage("misfit-pretrain"), out=root / f"{seed}-{fusion}-{style}")
    scores = run(pretraining)
    if entropy_weight is None:
        return scores.miou()
    adaptation = replace(demo.adaptation_stage(pretraining.out), entropy_weight=entropy_weight)
    return run(replace(adaptation, out=pretraining.out / f"entropy-{entropy_weight}")).miou()


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_scenes(Path(folder, "scenes"))
        scores = {name: [miou(Path(folder), seed, *row) for seed in SEEDS] for name, row in ROWS.items()}
    for name, found in scores.items():
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in (*found, statistics.mean(found)))} |")


if __name__ == "__main__":
    main()
