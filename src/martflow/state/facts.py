"""What the verdicts are made from. The run, which has a warehouse, supplies it."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Protocol

from martflow.state.definitions import Definitions
from martflow.state.digests import Days
from martflow.state.inputs import Inputs
from martflow.state.reads import Reads
from martflow.state.receipts import History, Stamp


class Facts(Protocol):
    @property
    def inputs(self) -> Inputs: ...
    @property
    def definitions(self) -> Definitions: ...
    @property
    def reads(self) -> Reads: ...

    def read_ahead(self, nodes: Sequence[str]) -> Iterator[str]:
        """The same marts in the same order. It may fetch the facts of several at once."""

    def history(self, node: str) -> History: ...

    def stamp(self, node: str) -> Stamp | None: ...

    def version(self, node: str) -> str | None:
        """From a table's metadata. It changes whenever the rows do, and is None where that cannot be known."""

    def days(self, node: str, key: str) -> tuple[Days, bool] | None:
        """An input's digests by a watch's key, and False if another watch of the same days has to stand in."""

    def through(self, node: str) -> date | None:
        """The latest date that is due."""

    def first_planned(self, node: str) -> date | None:
        """The first date for which a run has selected a mart."""

    def rejecting_suite(self, view: str) -> str | None:
        """A suite that has failed on rows that the view shows: its own, or that of a view or a source behind it."""

    def is_unbound(self, view: str) -> bool:
        """In a sandbox: whether a view shows other tables than a query there would read."""

    def was_stale(self, table: str) -> bool:
        """Whether an earlier release left a table, and had found it stale."""
