"""The code blocks of the manual."""

import re
import shlex

from tests.support.processes import ROOT


def text(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    """(language, code) in their order."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def commands(code):
    """The words after `segfast` in each line that starts with it."""
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["segfast"]]
