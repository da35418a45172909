"""The learning rate over a run."""

WARM_UP_STEPS = 1500  # or a tenth of the run, if that is less


def lr_factor(step: int, steps: int) -> float:
    """Linear warm-up from a millionth, times linear decay to 0."""
    warm_up = min(WARM_UP_STEPS, steps // 10)
    return (1 - step / steps) * (1 - (1 - step / warm_up) * (1 - 1e-6) if step < warm_up else 1)
