import json
import random
from contextlib import closing

import pytest

from martflow.review.impact import find_origin, impact
from martflow.review.sources import LocalSources
from martflow.review.unit_tests.scratch import Scratch
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from tests.helpers import DAY, Folder, short
from tests.review.tables import CASES, schema, with_sources


def affected(folder, text, project=None):
    project = project or folder.load()
    with LocalSources(project) as sources:
        return {each.mart.name.table: each for each in impact(project, *find_origin(project, text), sources.shape_of)}


@pytest.fixture(scope="module")
def by_a(tmp_path_factory):
    folder = with_sources(Folder(tmp_path_factory.mktemp("cases")))
    folder.marts(**{f"{kind}{n}": sql for kind in ("reached", "spared") for n, sql in enumerate(CASES[kind])})
    assert folder.problems() == []
    return affected(folder, "raw.t.a")


@pytest.mark.parametrize("kind", ["reached", "spared"])
def test_a_column_reaches_just_the_queries_that_it_can_change(by_a, kind):
    assert [sql for n, sql in enumerate(CASES[kind]) if (f"{kind}{n}" in by_a) != (kind == "reached")] == []


def test_only_what_cannot_be_followed_is_in_doubt(by_a):
    assert [each.mart.sql for each in by_a.values() if each.doubt] == CASES["reached"][-4:]


def test_fields_of_structs_are_followed_from_mart_to_mart(folder):
    with_sources(folder).marts(
        packed="SELECT STRUCT(s.x, s.y AS deep) AS p FROM raw.t",
        x="SELECT p.x FROM marts.packed",
        z="SELECT p.deep.z FROM marts.packed",
    )
    assert list(affected(folder, "raw.t.s.y.z")) == ["packed", "z"]
    assert list(affected(folder, "packed.p.x")) == ["x"]
    assert list(affected(folder, "shop-prod.raw.t.S")) == ["packed", "x", "z"]


def test_keys_partitions_and_earlier_rows_carry_a_change(folder):
    with_sources(folder).marts(
        merged="SELECT a, b FROM raw.t",
        dated="SELECT DATE_FROM_UNIX_DATE(a) AS day, b FROM raw.t",
        plain="SELECT a, b FROM raw.t",
        own="SELECT t.a AS p, own.p AS q, own.q AS b, t.id FROM raw.t, marts.own",
        **{f"below_{name}": f"SELECT b FROM marts.{name}" for name in ("merged", "dated", "plain", "own")},
    ).write({"sql/merged.yml": "mode: merge\nunique_key: a", "sql/dated.yml": "mode: partition\npartition_by: day"})
    found = affected(folder, "raw.t.a")
    assert [name for name in found if name.startswith("below")] == ["below_dated", "below_merged", "below_own"]
    assert found["own"].columns == ("p", "q", "b")
    assert list(affected(folder, "own.p")) == ["below_own"]


def test_what_cannot_be_told_is_included_with_the_reason(folder):
    with_sources(folder).marts(
        opaque="SELECT 1 AS n",
        hidden="SELECT 1 AS n",
        broken="SELECT a,, FROM raw.t",
        elsewhere="SELECT a,, FROM raw.u",
        below="SELECT n FROM marts.opaque",
        one="SELECT 1 AS n FROM raw.t, marts.two",
        two="SELECT n FROM marts.one",
    ).write({"sql/opaque.yml": "parse: false\ndepends_on: [raw.t]", "sql/hidden.yml": "depends_on: [raw.t]"})
    assert {name: each.doubt for name, each in affected(folder, "raw.t.a").items()} == {
        "below": "marts.opaque, above it, has SQL that is not parsed",
        "broken": "it has errors",
        "hidden": "it names raw.t in depends_on, which gives no columns",
        "one": "it is on a cycle",
        "opaque": "it has SQL that is not parsed",
        "two": "marts.one, above it, is on a cycle",
    }


def test_shards_and_sources_of_unknown_columns(folder):
    with_sources(folder).marts(
        shards="SELECT a FROM `raw.events_*`",
        star="SELECT * FROM ext.other",
        p="SELECT p FROM marts.star",
        q="SELECT q FROM marts.star",
    )
    assert list(affected(folder, "raw.events_20250310.a")) == ["shards"]
    assert list(affected(folder, "raw.events_*.id")) == []
    assert list(affected(folder, "ext.other.p")) == ["p", "star"]
    assert list(affected(folder, "ext.other.*")) == ["p", "q", "star"]


def test_the_command_shows_owners_and_deadlines_and_refuses_a_typo(folder):
    with_sources(folder).marts(m="SELECT day FROM raw.t", n="SELECT 1 AS n FROM marts.m")
    folder.write({"sql/m.yml": 'owner: crm\ndeadline: "07:00"'})
    assert folder.cli("impact", "raw.t.day").stdout.splitlines()[2].split() == ["marts.m", "crm", "07:00", "day"]
    assert list(map(short, folder.cli("impact", "raw.t", "--json").json["marts"])) == ["m", "n"]
    for typo, meant in (("raw.t.dayy", "day"), ("marts.mm.day", "marts.m")):
        result = folder.cli("impact", typo)
        assert (result.code, result.stderr.strip().endswith(f"Did you mean {meant}?")) == (2, True)


def test_the_command_names_the_outside_readers_of_the_table_and_of_what_it_changes(folder):
    with_sources(folder).marts(m="SELECT a, b FROM raw.t", n="SELECT a FROM marts.m", spared="SELECT b FROM marts.m")
    board = {"name": "Weekly trading", "url": "https://bi.example.com/42", "owner": "finance"}
    folder.write({"sql/m.yml": "used_by: Export", "sql/n.yml": f"used_by: [{board}]", "sql/spared.yml": "used_by: No"})
    lines = folder.cli("impact", "marts.m.a").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[-4:]] == [
        "It can change what is seen by 2 outside readers:",
        "used by owner reads url",
        "Export - marts.m -",
        "Weekly trading finance marts.n https://bi.example.com/42",
    ]
    found = folder.cli("impact", "marts.m.a", "--json").json
    assert found["details"]["shop-prod.marts.n"]["used_by"] == [board]
    assert [(each["name"], short(each["mart"])) for each in found["used_by"]] == [("Export", "m"), (board["name"], "n")]


def test_a_column_of_a_seed_or_of_a_table_function_is_followed(folder):
    function = "CREATE TABLE FUNCTION udf.some(n INT64) AS SELECT a FROM raw.t WHERE b = n"
    with_sources(folder).write({"sql/regions.csv": "code,name\n1,East\n", "sql/udf/some.sql": function})
    folder.marts(codes="SELECT * EXCEPT (name) FROM marts.regions", caller="SELECT a FROM udf.some(1)")
    assert affected(folder, "regions.code")["codes"].columns == ("code",)
    assert list(affected(folder, "regions.name")) == []
    assert list(affected(folder, "udf.some.a")) == ["caller"]


# Each reads tables with the columns p, q, r and s, in an order that the seed picks, and gives four columns.
TEMPLATES = [
    "SELECT {0} AS p, {0} + 1 AS q, {1} AS r, 1 AS s FROM {x}",
    "SELECT * REPLACE ({0} AS {1}) FROM {x}",
    "WITH w AS (SELECT * EXCEPT ({0}) FROM {x} WHERE {1} > 1) SELECT {2} p, {2} q, {3} r, 0 s FROM w",
    "SELECT x.{0} p, y.{1} q, 2 r, 3 s FROM {x} x LEFT JOIN (SELECT * FROM {y} ORDER BY 1, 2, 3, 4 LIMIT 2) y USING ({2})",
    "SELECT {0} p, {1} q, 0 r, 0 s FROM {x} UNION ALL SELECT {2}, 0, {3}, 0 FROM {y}",
    "SELECT v p, v q, v r, v s FROM (SELECT {0} v, {1} FROM {x} {operator} DISTINCT SELECT {2}, {3} FROM {y})",
    "SELECT n p, m q, 0 r, 0 s FROM (SELECT {0}, COUNT(*) n, MAX({1}) m, SUM({2}) k FROM {x} GROUP BY {grouping})",
    "SELECT x.{0} p, x.{0} q, 0 r, 0 s FROM {x} x GROUP BY x.{0} HAVING SUM(x.{1}) > 3",
    "SELECT {0} p, 0 q, {1} r, 0 s FROM {x} QUALIFY RANK() OVER (ORDER BY {2}) <= 2",
    "SELECT {0} p, SUM({1}) OVER w q, 0 r, 0 s FROM {x} WINDOW w AS (PARTITION BY {2})",
    "SELECT z.a p, z.b q, 0 r, z.a s FROM (SELECT STRUCT({0} AS a, {1} AS b, {2} AS c) AS z FROM {x})",
    "SELECT {0} p, 0 q, 0 r, 0 s FROM {x} ORDER BY {1}, {0} LIMIT 3",
    "SELECT {0} p, 0 q, 0 r, 0 s FROM (SELECT DISTINCT {0}, {1} FROM {x})",
    "SELECT {0} p, {1} q, 0 r, 0 s FROM {x} x WHERE EXISTS (SELECT * FROM {y} y WHERE y.{2} = x.{0} + 1)",
    "SELECT {0} p, (SELECT MAX({1}) FROM {y}) q, IF({2} IN (SELECT {3} + 2 FROM {y}), 1, 0) r, 0 s FROM {x}",
    "SELECT e p, {2} q, 0 r, 0 s FROM {x}, UNNEST([{0}, {1}]) AS e",
    "SELECT one p, two q, 0 r, 0 s FROM (SELECT {0}, {1}, {2} FROM {x}) PIVOT (SUM({0}) FOR {1} IN (1 AS one, 2 AS two))",
]
SOURCE = TableName("shop-prod", "raw", "t")


def build(project, rows, nodes):
    """The real rows of each mart."""
    results = {}
    with closing(Scratch()) as scratch:
        scratch.put(SOURCE, [Field(name, "INT64") for name in "pqrs"], rows)
        for mart in (project.marts[node] for node in nodes):
            fields, result = scratch.run(mart, DAY)
            scratch.put(mart.name, fields, result)
            results[mart.name.table] = sorted(map(str, result))
    return results


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_changing_a_column_changes_no_mart_that_was_left_out(folder, seed):
    rng, tables = random.Random(seed), ["raw.t"] * 4
    for number, template in enumerate(rng.sample(TEMPLATES, len(TEMPLATES))):
        choices = {"operator": rng.choice(["UNION", "EXCEPT", "INTERSECT"]), "grouping": rng.choice(["1", "ALL"])}
        sql = template.format(*rng.sample("pqrs", 4), x=rng.choice(tables), y=rng.choice(tables), **choices)
        folder.marts(**{f"m{number}": sql})
        tables.append(f"marts.m{number}")
    project = folder.write({"data/raw/t.schema.json": json.dumps(schema(*"pqrs"))}).load()
    nodes = [f"shop-prod.{table}" for table in tables[4:]]
    rows = [{name: rng.randrange(4) for name in "pqrs"} for _ in range(12)]
    before, left_out, changed = build(project, rows, nodes), 0, 0
    for column in "pqrs":
        after = build(project, [row | {column: rng.choice([None, *range(6)])} for row in rows], nodes)
        differing, listed = (
            {name for name in before if before[name] != after[name]},
            affected(folder, f"raw.t.{column}", project),
        )
        assert differing <= listed.keys()
        left_out, changed = left_out + len(nodes) - len(listed), changed + len(differing)
    assert left_out >= 4
    assert changed >= len(nodes)
