"""Which edits redefine a mart."""

import pytest

from martflow.state.definitions import own_definition
from tests.planning.stored import PARTITION, node
from tests.state.memory import MONTHLY, VIEW, select

FUNCTION = "CREATE FUNCTION marts.f(x INT64) AS (x + 1)"
GRAPH = {
    "f": FUNCTION,
    "plain": "SELECT day, id, n FROM raw.s",
    "dated": select(table="marts.plain"),
    "weekly": (select(), "run_on: monday"),
    "near": ("SELECT day, id, marts.f(n) AS n FROM marts.dated", VIEW),
    "far": ("SELECT day, id, n FROM marts.near", VIEW),
    "calling": ("SELECT day, id, marts.f(n) AS n FROM marts.far", VIEW),
    "passed": "SELECT day, id, n FROM marts.far",
    "reader": (select(table="marts.passed JOIN marts.weekly USING (day, id, n)"), PARTITION),
}


def edited(mart):
    if mart == FUNCTION:
        return FUNCTION.replace("1", "2")
    return f"{mart} LIMIT 9" if isinstance(mart, str) else (f"{mart[0]} LIMIT 9", mart[1])


def definitions(memory):
    """Readers come first, so that none finds its parts worked out already."""
    return {name: memory.definitions.in_the_files(node(name)) for name in reversed(GRAPH)}


def lineage(memory, name, *held):
    return memory.definitions.lineage(node(name), lambda table: table.table in held)


@pytest.mark.parametrize(
    ("before", "after", "is_redefined"),
    [
        ((select(), ""), (f"-- Why.\n{select()}\n", "owner: ann"), False),
        ((select(), ""), (select(), "partition_by: day"), False),
        ((select(), ""), (select("day < @run_date"), ""), True),
        (("SELECT 1 AS n", ""), ("SELECT 1 AS n", VIEW), True),
        ((select(), PARTITION), (select(), PARTITION.replace("day", "id")), True),
        ((select(), PARTITION), (select(), PARTITION + "partition_window: [-1, 0]"), True),
        ((select(), PARTITION), (select(), MONTHLY), True),
        ((select(), "mode: merge\nunique_key: id"), (select(), "mode: merge\nunique_key: n"), True),
        (FUNCTION, FUNCTION.replace("INT64", "FLOAT64"), True),
    ],
)
def test_only_what_decides_the_rows_is_part_of_a_definition(memory, before, after, is_redefined):
    first, second = (memory.marts(f=each).definitions.in_the_files(node("f")) for each in (before, after))
    assert (first != second) is is_redefined


@pytest.mark.parametrize(
    ("name", "readers"),
    [
        ("plain", set()),
        ("weekly", set()),
        ("dated", {"passed", "reader"}),
        ("near", {"passed", "reader"}),
        ("f", {"near", "calling", "passed", "reader"}),
    ],
)
def test_an_edit_redefines_the_marts_that_see_through_it(memory, name, readers):
    before = definitions(memory.marts(**GRAPH))
    after = definitions(memory.marts(**{name: edited(GRAPH[name])}))
    assert {each for each in GRAPH if before[each] != after[each]} == {name, *readers}


def test_a_mart_that_read_an_older_part_is_published_with_another_definition(memory):
    found = definitions(memory.marts(**GRAPH))
    published = memory.definitions.as_published
    assert published(node("reader"), {}) == found["reader"]
    assert published(node("reader"), {node("passed"): found["passed"]}) == found["reader"]
    assert published(node("reader"), {node("passed"): "older"}) != found["reader"]


def test_marts_on_a_cycle_have_definitions(memory):
    memory.marts(
        a=select(table="marts.b"),
        b=select(table="marts.a JOIN marts.v USING (id)"),
        v=("SELECT 1 AS id", VIEW),
        are_sound=False,
    )
    assert memory.definitions.parts(node("b")) == []


def test_a_lineage_tells_an_edit_of_the_mart_from_one_above_it(memory):
    own, above = lineage(memory.marts(**GRAPH), "dated").split("-")
    after_its_own = lineage(memory.marts(dated=edited(GRAPH["dated"])), "dated").split("-")
    assert after_its_own[0] != own
    assert after_its_own[1] == above
    assert lineage(memory.marts(plain=edited(GRAPH["plain"])), "dated").split("-")[1] != above


def test_only_a_views_lineage_says_which_of_its_parents_a_sandbox_holds(memory):
    memory.marts(**GRAPH)
    assert lineage(memory, "far", "dated") != lineage(memory, "far")
    assert lineage(memory, "far", "plain") == lineage(memory, "far")
    assert lineage(memory, "passed", "dated") == lineage(memory, "passed")


def test_a_function_counts_as_the_own_sql_only_of_a_view(memory):
    callers = {"g": "CREATE FUNCTION marts.g(x INT64) AS (marts.f(x))", "t": "SELECT marts.f(1) AS n"}
    definitions = memory.marts(f=FUNCTION, **callers).definitions
    for name in callers:
        assert definitions.own(node(name)) == own_definition(memory.project.marts[node(name)])


def test_a_view_has_no_parts(memory):
    assert memory.marts(**GRAPH).definitions.parts(node("far")) == []


def test_definitions_stay_as_receipts_have_stored_them(memory):
    found = definitions(memory.marts(**GRAPH))
    assert found["far"] == "72599e9a5d"
    assert found["calling"] == "f731d54321"
    assert found["reader"] == "a139740c3b"
