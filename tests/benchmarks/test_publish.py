"""The docs' figures are the results files'."""

import pytest

from benchmarks import publish


@pytest.mark.parametrize("path", publish.pages(), ids=lambda path: path.name)
def test_a_page_holds_what_the_results_generate(path):
    page = path.read_text("utf-8")
    assert page == publish.filled(page, publish.generated()), "run `python -m benchmarks.publish`"


def test_only_the_blocks_change():
    page = "Above\n<!-- generated: a -->\nstale\n<!-- end -->\nBetween\n<!-- generated: b --><!-- end -->\n"
    assert publish.filled(page, {"a": "1 \\ 2", "b": "3\n"}) == (
        "Above\n<!-- generated: a -->\n\n1 \\ 2\n\n<!-- end -->\nBetween\n<!-- generated: b -->\n\n3\n\n<!-- end -->\n"
    )


def test_a_block_that_nothing_generates_is_an_error():
    with pytest.raises(KeyError, match="misspelt"):
        publish.filled("<!-- generated: misspelt --><!-- end -->", {})
