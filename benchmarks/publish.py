"""Fill the generated blocks of README.md and docs/ from benchmarks/results/: `python -m benchmarks.publish`.

A block is the text between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from benchmarks import adaptation_tables, chart, results, settings_page, summaries, targets, time_to_score

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- generated: (\S+) -->).*?(<!-- end -->)", re.DOTALL)

# Each has a `tables` that returns {name: markdown}.
SOURCES = [summaries, targets, time_to_score, chart, settings_page, adaptation_tables]


def pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def generated():
    return {name: markdown for source in SOURCES for name, markdown in source.tables().items()}


def filled(page, blocks):
    """Blank lines keep a table apart from the comments around it."""
    return BLOCK.sub(lambda block: f"{block[1]}\n\n{blocks[block[2]].strip()}\n\n{block[3]}", page)


def main():
    chart.draw(results.published(), ROOT / "docs" / chart.FILE)
    blocks = generated()
    for path in pages():
        path.write_text(filled(path.read_text("utf-8"), blocks), "utf-8")


if __name__ == "__main__":
    main()
