"""What a project's objects are called in a Prefect workspace. Its `name` keeps them apart from another project's."""

import re
import zlib
from dataclasses import dataclass

BUILD, BACKFILL, WATCHDOG = "build-marts", "backfill", "watchdog"
DAILY_NAME = "daily"
DAILY, RECOVERY = f"{BUILD}/{DAILY_NAME}", f"{BUILD}/recovery"
BACKFILLS, WATCHES = f"{BACKFILL}/backfill", f"{WATCHDOG}/watchdog"
PREFIX = "martflow-"


def slug(text: str) -> str:
    """Of a-z, digits and hyphens. A checksum stands in for other alphabets."""
    words = re.findall("[a-z0-9]+", text.lower())
    return "-".join(words if words and text.isascii() else [*words, f"{zlib.crc32(text.encode()):08x}"])


@dataclass(frozen=True)
class Names:
    name: str | None

    def of(self, thing: str) -> str:
        """A block, an automation or a variable."""
        return f"{PREFIX}{self.name}-{thing}" if self.name else f"{PREFIX}{thing}"

    def flow(self, flow: str) -> str:
        """Also a deployment, whose name starts with its flow's."""
        return self.of(flow) if self.name else flow

    @property
    def flows(self) -> list[str]:
        return [self.flow(each) for each in (BUILD, BACKFILL, WATCHDOG)]

    def has_flow(self, flow: str) -> bool:
        """A project without a name may call its flows anything but a named project's."""
        return flow in self.flows if self.name else not flow.startswith(PREFIX)

    @property
    def slack(self) -> str:
        """The main channel's block, and the automation that posts to it."""
        return self.of("slack")

    def slack_of(self, owner: str) -> str:
        return f"{self.slack}-{slug(owner)}"

    @property
    def pager(self) -> str:
        return self.of("pager")

    @property
    def dead_mans_switch(self) -> str:
        return self.of("dead-mans-switch")

    @property
    def repository_token(self) -> str:
        return self.of("repository-token")

    @property
    def paging(self) -> str:
        return self.of("paging")

    @property
    def heartbeat(self) -> str:
        return self.of("heartbeat")

    @property
    def resume(self) -> str:
        return self.of("resume")
