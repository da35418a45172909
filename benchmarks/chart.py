"""The chart of a step's gain, one technique at a time."""

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks import results
from benchmarks.tables import duration, technique_times

FILE = "techniques.svg"
STYLE = {"svg.hashsalt": FILE, "svg.fonttype": "none", "font.size": 10}  # the same results give the same file


def tables(reports=None):
    is_drawn = any(map(technique_times, results.published() if reports is None else reports))
    return {"chart": f"![A MemCDT step's time as each technique is added]({FILE})" * is_drawn}


def draw(reports, path):
    panels = [(report, seconds) for report in reports if (seconds := technique_times(report))]
    if not panels:
        path.unlink(missing_ok=True)
        return
    heights = [len(seconds) + 1.5 for _, seconds in panels]
    with mpl.rc_context(STYLE):
        picture = Figure((8, 0.32 * sum(heights)), layout="constrained")
        column = picture.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (report, seconds) in zip(column, panels, strict=True):
            colours = ["#1f6feb" if "--fused" in name else "#afb8c1" for name in seconds]
            bars = axes.barh([name.replace("`", "") for name in seconds], list(seconds.values()), 0.7, color=colours)
            axes.bar_label(bars, list(map(duration, seconds.values())), padding=4)
            axes.set_title(f"{report.title}: {next(iter(report.cases('techniques')))}", loc="left")
            axes.set(xticks=[], xmargin=0.12, ylim=(len(seconds) - 0.5, -0.5))
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        picture.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
