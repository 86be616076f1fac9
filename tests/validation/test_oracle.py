"""Every type of expectation, on random tables, against plain Python."""

import os
import random
from decimal import Decimal

import pytest

from martflow.validation.arguments import NOT_IN_SQL, known_types
from martflow.validation.run import run_validation, with_expectations_checked
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, on_both
from tests.validation.oracle import OWN_TYPES, Oracle
from tests.validation.random_tables import as_query, as_yaml, random_rows

FIRST, LAST = map(int, os.environ.get("MARTFLOW_ORACLE_SEEDS", "0-0").split("-"))


def plain(rows):
    def cell(value):
        return str(value.normalize() if isinstance(value, Decimal) else value)

    return sorted([*map(cell, row)] if isinstance(row, tuple) else [str(row)] for row in rows)


@on_both
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
@pytest.mark.parametrize("mode", ["table", "view"])
def test_verdicts_counts_and_failing_rows_equal_the_oracles(bench, seed, mode):
    rng = random.Random(f"{bench.kind} {seed} {mode}")
    rows = random_rows(rng)
    oracle = Oracle(rng, rows)
    kinds = [kind for kind in known_types() if kind not in NOT_IN_SQL]
    if mode == "view" and "MARTFLOW_ORACLE_SEEDS" not in os.environ:
        kinds = rng.sample(kinds, 8)  # CI has no time for all of them twice.
    cases = [(kind, oracle.draw(kind)) for kind in [*kinds, *OWN_TYPES, "expect_column_values_to_exist_in"]]
    bench.folder.write({f"expectations/_types/{name}.yml": text for name, text in OWN_TYPES.items()})
    bench.build("other", as_query(oracle.other_rows))
    bench.build("pair", "SELECT n FROM UNNEST([1, 2]) AS n")
    mart = bench.write("t", as_query(rows), f"mode: {mode}")
    suite = "".join(f"\n  - {as_yaml({'type': kind, 'kwargs': case.kwargs})}" for kind, case in cases)
    files = {f"expectations/{bench.dataset}/t.yml": bench.localised(f"samples: false\nexpectations:{suite}")}
    project = with_expectations_checked(bench.folder.write(files).load(), [node := f"suite:{mart.name}"])
    assert project.problems == []

    staged = bench.warehouse.stage(mart, DAY, Stop())
    outcome = run_validation(project, bench.warehouse, project.validations[node], DAY, Stop(), staged)
    assert len(outcome.findings) == len(cases), outcome.message
    for (kind, case), finding in zip(cases, outcome.findings, strict=True):
        about = f"{kind} {case.kwargs}\n{finding}\n{rows}"
        assert (finding.verdict, finding.unexpected_rows) == ("passed" if case.passed else "failed", case.count), about
        assert (finding.failing_rows_query is None) == (case.passed or case.rows is None), about
        if finding.failing_rows_query:
            found = bench.warehouse.query(Query(finding.failing_rows_query), Stop())
            returned = [row[0] for row in found.values] if found.columns[0] == "id" else found.values
            assert plain(returned) == plain(case.rows), about
