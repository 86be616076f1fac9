import json
import random
import re
from html import unescape

import pytest
from markdown_it import MarkdownIt

from martflow.reporting.markdown import bullets, table
from martflow.reporting.nodes import within_the_limit

PIECES = [*"<>&*_`|[]()\\!#~ a1.\n", "<img src=x>", "&amp;", "http://", "www.", "@b.co", "](x)", "売"]


@pytest.mark.parametrize("seed", range(10))
def test_any_text_in_a_cell_is_rendered_as_itself(seed):
    rng, renderer = random.Random(seed), MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for _ in range(100):
        value = "".join(rng.choices(PIECES, k=8))
        cell, last = re.findall(r"<td>(.*?)</td>", renderer.render(table(["a", "b"], [[value, "end"]])), re.S)
        shown = re.sub(r"<br>|</?code>", "", cell)
        assert "<" not in shown
        assert ("".join(unescape(shown).split()), last) == ("".join(value.split()), "end")


def test_a_name_that_looks_like_an_address_can_still_be_bold():
    assert bullets([("marts.a@2025-03-04", "why")]) == "- **`marts.a@2025-03-04`**: why"


def test_a_table_of_nodes_stays_within_prefect_clouds_request_size():
    rows = [{"Node": f"売上 {n}", "Cause or result": '"' * 200} for n in range(20_000)]
    kept = within_the_limit(rows)
    assert len(json.dumps({"data": json.dumps(kept)})) < 5 * 2**20
    assert kept[:-1] == rows[: len(kept) - 1]
    assert kept[-1]["Node"] == f"{len(rows) - len(kept) + 1:,} more rows"
