"""Random graphs get random edits, some of them taken back. MARTFLOW_MODEL_SEEDS=0-199 runs those seeds."""

import copy
import random
from datetime import timedelta

import pytest

from tests.helpers import asked_seeds, commit_all
from tests.sandbox.estate import MONDAY, SOURCES, WITHOUT_HISTORY, clean_build, files_of, random_marts

_FURTHER = [pytest.param("duckdb", seed, marks=pytest.mark.long) for seed in (1, 2, 3)]
on_seeds = pytest.mark.parametrize(
    ("bench", "seed"),
    asked_seeds() or [("duckdb", 0), pytest.param("bigquery", 0, marks=pytest.mark.slow), *_FURTHER],
    indirect=["bench"],
)


def tried(site, marts, today):
    site.marts(**files_of(marts))
    summary = site.run(today, target="dev", select=["changed:main+"])
    assert summary.result == "succeeded", summary.verdict
    return summary


def tables(site, marts, target=None):
    return {mart.name: site.rows(f"SELECT day, id, n FROM marts.{mart.name}", target) for mart in marts}


def produce(site, marts, rng, nights):
    days = [MONDAY + timedelta(days=n) for n in range(nights)]
    sources = {
        name: [(day, key, rng.randint(1, 99)) for day in days for key in (0, 1 + day.day % 2)] for name in SOURCES
    }
    site.marts(**files_of(marts))
    for day in days:
        for name, rows in sources.items():
            site.load(name[4:], [row for row in rows if row[0] <= day])
        assert site.run(day).result == "succeeded"
    commit_all(site.folder.root)
    return sources, days[-1]


def edits(rng, marts, rounds):
    """Each round starts from production's files, so it takes back the one before."""
    for _ in range(rounds):
        edited = copy.deepcopy(marts)
        for mart in rng.sample(edited, rng.choice([1, 1, 2])):
            mart.plus = rng.choice([100, 2000])
        yield edited


@on_seeds
def test_one_run_of_what_changed_equals_a_clean_build_of_the_edited_project(site, seed):
    rng = random.Random(seed)
    marts = random_marts(rng, 8 if site.bench.kind == "duckdb" else 5)
    for mart in marts:
        mart.kind = mart.kind if mart.kind in WITHOUT_HISTORY else rng.choice(WITHOUT_HISTORY)
    sources, today = produce(site, marts, rng, nights=1)
    for edited in edits(rng, marts, rounds=3):
        summary = tried(site, edited, today)
        assert tables(site, marts, "dev") == clean_build(edited, sources, today)
        changed = {f"marts.{new.name}" for old, new in zip(marts, edited, strict=True) if old != new}
        for mart in marts:
            changed |= {f"marts.{mart.name}"} if changed & set(mart.parents) else set()
        built = {f"marts.{each.id.removeprefix(site.prefix)}" for each in summary.outcomes if each.kind == "mart"}
        assert built == changed
    assert tables(site, marts) == clean_build(marts, sources, today)


@on_seeds
def test_with_histories_no_table_differs_in_silence_and_a_repair_gives_the_clean_build(site, seed):
    rng, is_local = random.Random(seed), site.bench.kind == "duckdb"
    marts = random_marts(rng, 6 if is_local else 3)
    sources, today = produce(site, marts, rng, nights=2)
    for edited in edits(rng, marts, rounds=2 if is_local else 1):
        tried(site, edited, today)
        clean, found, told = clean_build(edited, sources, today), tables(site, marts, "dev"), site.status("dev")
        for name in (name for name in clean if clean[name] != found[name]):
            assert told[name].faults or told[name].notes, name
        assert site.run(target="dev", repair=True, redefined=True).result == "succeeded"
        assert tables(site, marts, "dev") == clean
    assert tables(site, marts) == clean_build(marts, sources, today)
