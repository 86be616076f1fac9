"""Random graphs go through random nights, and plain Python says what each table should hold.

MARTFLOW_MODEL_SEEDS=0-499 runs those seeds. Add `-k duckdb` or `-k bigquery` for one warehouse.
"""

import pytest

from tests.helpers import asked_seeds
from tests.model.world import World

SEEDS = [
    ("duckdb", 1),
    *(pytest.param("duckdb", seed, marks=pytest.mark.slow) for seed in (0, *range(2, 25), 424, 499)),
    *(pytest.param("bigquery", seed, marks=pytest.mark.slow) for seed in range(3)),
    *(pytest.param("duckdb", seed, marks=pytest.mark.long) for seed in (*range(25, 100), 253, 292, 306, 331, 360, 431)),
]
LOADS = [World.correct, World.remove_rows, World.load_twice, World.load_the_same, World.expire, World.change_the_lookup]
EDITS = [World.edit, World.edit, World.revert, World.revert, World.restate, World.change_mode]
COMMANDS = [World.resume, World.run_a_past_date, World.backfill, World.repair, World.take_advice]


@pytest.mark.parametrize(("bench", "seed"), asked_seeds() or SEEDS, indirect=["bench"])
def test_nothing_is_wrong_in_silence_lost_or_built_for_nothing(bench, seed, monkeypatch):
    world = World(bench, seed, monkeypatch)
    rng = world.rng
    # With every trouble at once, most dates would be listed, and few would be left to check.
    changes = [World.add_late_rows] * 3 + rng.sample(LOADS, rng.randint(0, 4)) + rng.sample(EDITS, rng.randint(0, 4))
    world.dusk()
    world.night(is_calm=True)
    for _ in range(7 if world.is_local else 4):
        world.dusk(may_be_late=True)
        for change in rng.choices(changes, k=rng.choice([0, 1, 1, 2])):
            change(world)
        world.night()
        if rng.random() < 0.5:
            rng.choice(changes)(world)
            world.check()
            rng.choice(COMMANDS)(world)
        world.check()
    world.dusk()
    world.night(is_calm=True)

    advised = []
    while command := world.take_advice():
        advised.append((command, world.status))
        assert advised.count(advised[-1]) == 1, world.story("the advice leads nowhere")
    for status in world.status.values():
        assert not status.faults, world.story("no advice is left")
        assert not status.rewritten, world.story("no advice is left")
        assert not status.redefined, world.story("no advice is left")
    world.calmly(repair=True, redefined=True)
    world.calmly(world.today, resume=True)
    world.check()
