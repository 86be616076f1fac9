"""Gives a mart's table the grants and the row policies of its settings."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from martflow.problems import Location
from martflow.project.access_settings import OWN_PREFIX, RowPolicy
from martflow.project.marts import Mart
from martflow.sql.edits import code_of
from martflow.sql.names import TableName, quoted
from martflow.state.definitions import digest
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import Catalog
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.marks import Kind, mark, marks_of, set_marks
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop

Grant = tuple[str, str]
"""A role, and a member."""
_OF_POLICIES = (Kind.ROW_POLICY, Kind.ROW_POLICY_AS_GIVEN)
_ALL_ROWS = f"{OWN_PREFIX}all_rows_"


def grant_mark(role: str, member: str) -> str:
    """IAM spells an address as its account does."""
    return mark(Kind.GRANT, role, member.lower())


def grants_in(policy: Mapping[str, Any]) -> list[Grant]:
    """One with a condition is never martflow's, so it goes under another role's name."""
    return [
        (f"{each['role']} on a condition" if each.get("condition") else each["role"], member)
        for each in policy.get("bindings") or ()
        for member in each.get("members") or ()
    ]


def is_our_policy(name: str, table: Any) -> bool:
    return name.startswith(_ALL_ROWS) or mark(Kind.ROW_POLICY, name) in marks_of(table)


def policy_creation(table: TableName, name: str, policy: RowPolicy) -> str:
    grantees = ", ".join(f'"{each}"' for each in policy.grantees)
    create = f"CREATE OR REPLACE ROW ACCESS POLICY `{name}` ON {quoted(table)} GRANT TO ({grantees})"
    return f"{create} FILTER USING ({policy.filter}\n)"


@dataclass(frozen=True)
class Access:
    jobs: Jobs
    catalog: Catalog
    mart: Mart
    stop: Stop

    @property
    def is_wanted(self) -> bool:
        """A sandbox grants nothing. Its dataset is closed instead."""
        settings = self.mart.settings
        return self.catalog.datasets.placement.sandbox is None and bool(settings.grants or settings.row_policies)

    def apply(self, table: Any) -> bool:
        """False if it has left the table alone. It runs no statement unless a row policy has changed."""
        settings, is_production = self.mart.settings, self.catalog.datasets.placement.sandbox is None
        has_policies = is_production and bool(settings.row_policies or marks_of(table, *_OF_POLICIES))
        has_grants = is_production and bool(settings.grants or marks_of(table, Kind.GRANT))
        if has_policies:  # Rows are closed before anyone is let in.
            with self._explained("row_policies"):
                self._apply_row_policies(table)
        if has_grants:
            with self._explained("grants"):
                self._apply_grants(table)
        return has_policies or has_grants

    def _apply_grants(self, table: Any) -> None:
        name, ours = self.mart.name, marks_of(table, Kind.GRANT)
        wanted = {
            grant_mark(role, each): (role, each) for role, its in self.mart.settings.grants.items() for each in its
        }
        policy = self.catalog.iam_policy(name, self.stop)
        present = {grant_mark(*each) for each in grants_in(policy)}
        added, removed = wanted.keys() - present, (ours & present) - wanted.keys()
        if added or removed:
            self._mark(ours | added, Kind.GRANT)
            bindings = [_without(each, removed) for each in policy.get("bindings") or ()]
            bindings += ({"role": role, "members": [member]} for role, member in sorted(map(wanted.__getitem__, added)))
            self.catalog.set_iam_policy(name, policy | {"bindings": _merged(bindings)}, self.stop)
        if ours - wanted.keys():
            self._mark((ours | added) & wanted.keys(), Kind.GRANT)

    def _apply_row_policies(self, table: Any) -> None:
        name, wanted, before = self.mart.name, self.mart.settings.row_policies, marks_of(table, *_OF_POLICIES)
        present = self.catalog.row_policies(name, self.stop)
        as_given = {
            key: mark(Kind.ROW_POLICY_AS_GIVEN, key, each.filter, each.grantees) for key, each in wanted.items()
        }
        changed = [
            key
            for key, each in wanted.items()
            if as_given[key] not in before or code_of(present.get(key, "")) != code_of(each.filter)
        ]
        ours = {mark(Kind.ROW_POLICY, key) for key in wanted if key not in present or is_our_policy(key, table)}
        if ours - before:
            self._mark(before | ours, *_OF_POLICIES)
        if wanted and not (present and self.catalog.shows_all_rows(name, self.stop)):
            self._keep_all_rows_for_ourselves()
        for key in changed:
            self._run(policy_creation(name, key, wanted[key]))
        self._drop([key for key in present if key not in wanted and is_our_policy(key, table)], {*present, *wanted})
        if (after := ours | set(as_given.values())) != before:
            self._mark(after, *_OF_POLICIES)

    def _keep_all_rows_for_ourselves(self) -> None:
        """Writing to such a table takes a policy for all its rows, and so does building a mart from it."""
        account = self.catalog.datasets.account(self.stop)
        policy = RowPolicy.model_construct(grantees=(account,), filter="TRUE")
        self._run(policy_creation(self.mart.name, _ALL_ROWS + digest(account), policy))

    def _drop(self, ours: Collection[str], every: Collection[str]) -> None:
        """While any other policy stays, so does the account's own. Dropping the last one opens the table."""
        if ours and set(ours) == set(every):
            self._run(f"DROP ALL ROW ACCESS POLICIES ON {quoted(self.mart.name)}")
            return
        for name in (each for each in ours if not each.startswith(_ALL_ROWS)):
            self._run(f"DROP ROW ACCESS POLICY IF EXISTS `{name}` ON {quoted(self.mart.name)}")

    def _run(self, sql: str) -> None:
        self.jobs.run(Statement(Query(sql, path=self.mart.path)), self.stop)

    def _mark(self, marks: Collection[str], *kinds: Kind) -> None:
        self.catalog.update(self.mart.name, lambda table: set_marks(table, marks, *kinds), self.stop)

    @contextmanager
    def _explained(self, setting: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            name = self.mart.name
            role = f" That takes roles/bigquery.dataOwner on {name.project}.{name.dataset}." if error.is_denial else ""
            at = self.mart.places.get(setting) or Location(self.mart.path)
            reason = error.reason or "invalid"
            raise RefusedError(
                f"{setting}: {error.message}{role}", at, reason=reason, may_pass=error.may_pass
            ) from None


def _without(binding: dict[str, Any], removed: Collection[str]) -> dict[str, Any]:
    if binding.get("condition"):
        return binding
    members = [each for each in binding.get("members") or () if grant_mark(binding["role"], each) not in removed]
    return binding | {"members": members}


def _merged(bindings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One for each role and condition, and none without members."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for each in bindings:
        found.setdefault((each["role"], repr(each.get("condition"))), each | {"members": []})["members"] += each[
            "members"
        ]
    return [each for each in found.values() if each["members"]]
