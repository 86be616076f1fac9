"""Random nights, against what a person on call expects of a pager that rings once for each open key."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from martflow.alerts.alert import Alert
from martflow.alerts.incidents import DEADLINE, FAILURE, Cause, Incidents, Mend
from tests.helpers import DAY


class Desk:
    """The memory, Slack and the pager."""

    def __init__(self):
        self.troubles, self.open, self.rings, self.told, self.refuses = {}, set(), [], [], False

    def read(self):
        return dict(self.troubles)

    def write(self, changes):
        merged = {name: trouble and trouble.merged(self.troubles.get(name)) for name, trouble in changes.items()}
        self.troubles = {name: trouble for name, trouble in (self.troubles | merged).items() if trouble}

    def tell(self, alert):
        self.told.append(alert)

    def page(self, alert, key):
        assert len(key.encode()) <= 255
        self.rings += [alert] if key not in self.open else []
        self.open.add(key)

    def resolve(self, key):
        self.open -= set() if self.refuses else {key}
        return not self.refuses


def cause(kind, node, day, pages=True, weight=0):
    return Cause(kind, node, node, day, Alert(kind, "Bad.", node=node), pages, weight)


@pytest.mark.parametrize("seed", range(30))
def test_new_trouble_rings_once_for_its_kind_and_an_incident_lasts_as_long_as_a_cause(seed):
    rng, desk, day, since = random.Random(seed), Desk(), DAY, {}
    nodes = {name: (rng.random() < 0.7, n) for n, name in enumerate(rng.sample(["a", "b", "c", "d", "売" * 200], 5))}
    for now in range(25):
        is_retry = now > 0 and rng.random() < 0.2
        day += timedelta(days=0 if is_retry else 1)
        bad = {
            (kind, node)
            for kind in (FAILURE, DEADLINE)
            for node in nodes
            if rng.random() < (0.6 if (kind, node) in since else 0.1)
        }
        desk.rings, desk.told, desk.refuses = [], [], rng.random() < 0.1
        incidents = Incidents(desk, desk, "p", is_retry)
        incidents.report([cause(*name, day, *nodes[name[1]]) for name in sorted(bad)], now)
        for kind in (FAILURE, DEADLINE):
            incidents.page(kind)
        good = {(kind, node) for kind in (FAILURE, DEADLINE) for node in nodes} - bad
        incidents.mend({name: Mend(day, now, Alert(f"mended {name[0]}", "Good.", node=name[1])) for name in good})

        loud = [name for name in bad if nodes[name[1]][0] and (is_retry or name not in since)]
        worst = dict(sorted(loud, key=lambda name: nodes[name[1]][1]))
        assert sorted((each.kind, each.node) for each in desk.rings) == sorted(worst.items())
        expected = {name: str(since[name]) if since.get(name, day) < day else "Bad" for name in bad}
        expected |= {(f"mended {kind}", node): str(since[kind, node]) for kind, node in since.keys() - bad}
        assert {(each.kind, each.node): each.headline.split()[-1][:-1] for each in desk.told} == expected
        since = {name: since.get(name, day) for name in bad}
        failing = {kind for kind, node in bad if nodes[node][0]}
        opened = {key.split("/")[1] for key in desk.open}
        assert opened >= failing if desk.refuses else opened == failing


def test_a_later_cause_rings_after_a_reminder_but_not_after_a_ring():
    desk = Desk()
    for night, batches in enumerate([["old"], ["old", "new", "newer"]]):
        incidents = Incidents(desk, desk, "p", is_retry=False)
        for node in batches:
            incidents.report([cause(FAILURE, node, DAY + timedelta(days=night))], night)
            incidents.page(FAILURE)
    assert [each.node for each in desk.rings] == ["old", "new"]


@pytest.mark.parametrize("order", [(DEADLINE, FAILURE), (FAILURE, DEADLINE)])
@pytest.mark.parametrize(("behind", "rings"), [({"raw"}, 1), ({"other"}, 2), (set(), 2)])
def test_a_failure_and_a_deadline_behind_it_ring_once_and_end_together(order, behind, rings):
    desk = Desk()
    incidents = Incidents(desk, desk, "p", is_retry=False)
    causes = {FAILURE: cause(FAILURE, "raw", DAY), DEADLINE: replace(cause(DEADLINE, "a", DAY), behind=behind)}
    for kind in order:
        incidents.report([causes[kind]], now=0)
        incidents.page(kind)
    assert len(desk.rings) == rings
    incidents.mend({(FAILURE, "raw"): Mend(DAY, 1, None)})
    assert len(desk.open) == 1
    incidents.mend({(DEADLINE, "a"): Mend(DAY, 1, None)})
    assert desk.open == set()


def test_a_success_for_an_earlier_date_or_from_before_the_failure_mends_nothing():
    desk = Desk()
    incidents = Incidents(desk, desk, "p", is_retry=False)
    incidents.report([cause(FAILURE, "a", DAY)], now=10)
    incidents.page(FAILURE)
    for mend, still_open in [
        (Mend(DAY - timedelta(days=1), 11, None), 1),
        (Mend(DAY, 9, None), 1),
        (Mend(DAY, 11, None), 0),
    ]:
        incidents.mend({(FAILURE, "a"): mend})
        assert len(desk.open) == still_open
