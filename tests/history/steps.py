"""Steps that the tests of changes, of the modes and of undo share."""

from itertools import count

from tests.driver import Killed


def failure(summary):
    (cause,) = summary.root_causes
    return cause.outcome.message


def succeeds(summary):
    assert not summary.root_causes, summary.root_causes[0].outcome.message
    return summary


def errors_of_check(site):
    if site.bench.kind == "bigquery":
        return " ".join(each["message"] for each in site.folder.cli("check", "--json").json["errors"])
    site.bench.warehouse.close()  # It reads the file itself.
    found = site.folder.cli("check", "--json").json["errors"]
    site.bench.reopen()
    return " ".join(each["message"] for each in found)


def rename(site, old, new, sql, settings):
    for file in list(site.folder.root.glob(f"sql/{old}.*")):
        file.unlink()
    return site.marts(**{new: (sql, f"{settings}\nrenamed_from: marts.{old}")})


def killed_at(moment):
    requests = count()

    def kill():
        if next(requests) >= moment:
            raise Killed

    return kill


def moments(site, rng):
    """Locally every moment of a write, and on the stand-in a seeded few."""
    return range(0, 45, 1) if site.bench.kind == "duckdb" else sorted(rng.sample(range(8, 70), 4))
