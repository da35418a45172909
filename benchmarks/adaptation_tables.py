"""The tables of docs/adaptation.md and the README's scores, from the study's results."""

from statistics import mean, median

from benchmarks import domains
from benchmarks.adaptation import ABLATIONS, BASELINE, ON_THE_SCENES, OURS, REAL_PAIRS, RECIPES, RESULTS, SCENES, read
from benchmarks.tables import markdown

NOT_MEASURED = "Not measured"


def tables(path=RESULTS):
    runs = {}
    for key, run in read(path).items():
        runs.setdefault(tuple(key.split("/")[:2]), []).append(run)
    return {
        "adaptation-headlines": _gains(runs, REAL_PAIRS),
        "adaptation-pairs": _gains(runs, domains.PAIRS),
        "adaptation-recipes": _by_pair(runs, RECIPES | ABLATIONS),
        "adaptation-classes": _classes(runs, REAL_PAIRS[0]),
        "adaptation-scenes": markdown(["Run", "mIoU"], ([name, _score(runs[SCENES, name])] for name in ON_THE_SCENES)),
        "adaptation-machine": _machines([run for (pair, _), found in runs.items() if pair != SCENES for run in found]),
    }


def _mious(found):
    return [mean(run["iou"].values()) for run in found]


def _score(found):
    """The mean, and the range of the seeds."""
    if not (mious := _mious(found or [])):
        return NOT_MEASURED
    return f"{mean(mious):.1f}" + f" ({min(mious):.1f} to {max(mious):.1f})" * (len(mious) > 1)


def _gains(runs, pairs):
    def row(pair):
        alone, ours = runs[pair, BASELINE], runs[pair, OURS]
        gain, minutes = mean(_mious(ours)) - mean(_mious(alone)), median(run["seconds"] for run in ours) / 60
        return [pair, str(len(ours)), _score(alone), _score(ours), f"**{gain:+.1f}**", f"{minutes:.1f}"]

    header = ["Source → target", "Seeds", BASELINE, OURS, "Gain", "Minutes on one core"]
    return markdown(header, (row(pair) for pair in pairs if (pair, OURS) in runs))


def _by_pair(runs, names):
    """On the first seed, which every trial has."""

    def cell(found):
        return _score(found[:1]) + ", warned" * bool(found and found[0]["warnings"])

    rows = ([name, *(cell(runs.get((pair, name), [])) for pair in REAL_PAIRS)] for name in names)
    return markdown(["Run", *REAL_PAIRS], rows)


def _classes(runs, pair):
    def means(seeds):
        ious = {name: f"{mean(run['iou'][name] for run in seeds):.0f}" for name in seeds[0]["iou"]}
        return ious | {"As `evaluate` prints it": f"{mean(run['printed_miou'] for run in seeds):.1f}"}

    rows = {name: means(runs[pair, name]) for name in (BASELINE, OURS) if (pair, name) in runs}
    return markdown(["Run", *rows.get(OURS, ())], ([name, *row.values()] for name, row in rows.items()))


def _machines(runs):
    def all_of(name):
        return ", ".join(dict.fromkeys(str(run[name]) for run in runs))

    facts = (f"{name}: {all_of(name)}" for name in ("threads", "precision", "torch", "commit"))
    return f"{all_of('hardware')}; {'; '.join(facts)}."
