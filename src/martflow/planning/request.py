"""What a person or a schedule asks of a run. A daily run is a backfill of one date that leaves later dates alone."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from martflow.problems import readable
from martflow.project.settings import project_root


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """What a person has explicitly allowed."""

    allow_rollback: bool = False
    reapply: bool = False
    full_refresh: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    root: Path
    first: date | None = None
    """By default, the run date of the moment for which it was scheduled."""
    last: date | None = None
    """Only a backfill has one."""
    repair: bool = False
    """It has no dates, and builds what is out of date."""
    redefined: bool = False
    """For a repair: also the dates that were built with older SQL."""
    rebuild_reloaded: bool = False
    """For a resumed run: also the marts whose sources have changed since they were built."""
    undo_run: str | None = None
    """For an undo: the id of the run whose write is undone."""
    scheduled: datetime = field(default_factory=lambda: datetime.now(UTC))
    target: str | None = None
    select: Sequence[str] = ()
    exclude: Sequence[str] = ()
    resume: bool = False
    waive: Sequence[str] = ()
    reason: str | None = None
    waived_by: str | None = None
    """The person who gives the waivers. In advice, it and the reason are empty, for that person to fill in."""
    permissions: Permissions = field(default_factory=Permissions)
    allow_uncommitted: bool = False
    """For a protected target. No command that martflow prints repeats it."""
    dry_run: bool = False
    flow_run_id: str | None = None
    """Of a run that may be a Retry."""
    is_deployed: bool = False
    project_dir: str | Path | None = None
    """As it was given."""

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> "Request":
        """From the parameters of a flow or a command, which have the same names."""
        given = {name: value for name, value in parameters.items() if value is not None}
        return cls(
            root=project_root(given.get("project_dir")),
            first=given.get("first_date", given.get("date")),
            last=given.get("last_date"),
            permissions=Permissions(
                **{each.name: given[each.name] for each in fields(Permissions) if each.name in given}
            ),
            **{each.name: given[each.name] for each in fields(cls) if each.name in given},
        )

    @property
    def is_backfill(self) -> bool:
        return self.last is not None

    @property
    def has_many_dates(self) -> bool:
        return self.is_backfill or self.repair

    @property
    def title(self) -> str:
        if self.repair:
            return "The repair"
        return f"The backfill of {self.first} to {self.last}" if self.is_backfill else str(self.first)

    @property
    def key(self) -> str:
        """By this the record knows the attempts of one backfill, so its form must never change."""
        return json.dumps([*self._dates, *self._selection], ensure_ascii=False)

    def resumed(self, lacking_parents: Sequence[str]) -> "Request":
        """It leaves out --reapply, which would take the date in yet again, and the flag for an emergency."""
        # A flag that gives up a protection must not spread to more marts, and --exclude would take them out again.
        # With another selection, a backfill would be another one, and start over.
        is_fixed = (
            self.permissions.full_refresh or self.permissions.allow_rollback or self.exclude or self.has_many_dates
        )
        return replace(
            self,
            resume=not self.repair,
            rebuild_reloaded=False,
            allow_uncommitted=False,
            select=[*self.select, *(f"+{parent}" for parent in lacking_parents if not is_fixed)],
            permissions=replace(self.permissions, reapply=False),
        )

    def waiving(self, names: Sequence[str]) -> "Request":
        """With only these of its waivers."""
        return replace(self, waive=names) if names else replace(self, waive=(), reason=None, waived_by=None)

    @property
    def command(self) -> str:
        verb = "repair" if self.repair else "backfill" if self.is_backfill else "run"
        command = ["martflow", verb, *["--resume"] * self.resume, *self._dates]
        command += ["--target", str(self.target), *self._selection, *_repeated("--waive", self.waive)]
        command += ["--reason", self.reason or ""] if self.waive else []
        command += ["--waived-by", self.waived_by] if self.waive and self.waived_by else []
        return shlex.join([*command, *["--redefined"] * self.redefined])

    @property
    def is_partial(self) -> bool:
        return bool(self.select or self.exclude)

    @property
    def flow_parameters(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("select", "exclude", "waive")}
        shared = {
            "target": self.target,
            "resume": self.resume,
            "reason": self.reason or None,
            "waived_by": self.waived_by or None,
            "project_dir": readable(str(self.root)),
        }
        shared |= {"full_refresh": self.permissions.full_refresh, "allow_uncommitted": self.allow_uncommitted}
        if self.has_many_dates:
            return lists | shared | {"first_date": self.first, "last_date": self.last, "redefined": self.redefined}
        flags = {name: getattr(self.permissions, name) for name in ("allow_rollback", "reapply")}
        return lists | shared | flags | {"date": self.first, "rebuild_reloaded": self.rebuild_reloaded}

    @property
    def _dates(self) -> list[str]:
        if self.repair:
            return []
        return ["--from", str(self.first), "--to", str(self.last)] if self.is_backfill else ["--date", str(self.first)]

    @property
    def _selection(self) -> list[str]:
        flags = {"--allow-rollback": self.permissions.allow_rollback, "--full-refresh": self.permissions.full_refresh}
        given = [flag for flag, is_given in flags.items() if is_given]
        return [*_repeated("--select", self.select), *_repeated("--exclude", self.exclude), *given]


def _repeated(option: str, values: Sequence[str]) -> list[str]:
    return [word for value in values for word in (option, value)]
