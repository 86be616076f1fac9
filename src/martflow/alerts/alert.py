"""What people are told, and its forms: plain text, a Slack message and a page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from martflow.problems import cut_between_words
from martflow.project.settings import Owner, Settings
from martflow.reporting.slack import escape, fits_a_code_block, heading

_LONGEST_DETAIL, _LONGEST_COMMAND = 1500, 700
_LONGEST_PAGE, _LONGEST_DETAIL_IN_A_PAGE = 1024, 300  # The first is PagerDuty's limit.
_PINGS = ("failure", "deadline-at-risk", "deadline-missed")


@dataclass(frozen=True)
class Alert:
    kind: str
    headline: str
    detail: str = ""
    advice: Sequence[tuple[str, str]] = ()
    """Each a few words, and a command."""
    node: str | None = None
    owner: str | None = None
    gist: str | None = None
    """The detail without its SQL, and without any values of the data."""

    def for_a_page(self) -> "Alert":
        """A pager may read it out, or send it by SMS."""
        return self if self.gist is None else replace(self, detail=self.gist)


@dataclass(frozen=True)
class Origin:
    """The run that speaks."""

    settings: Settings
    target: str
    link: str | None = None

    def text(self, alert: Alert) -> str:
        advice = [f"{words}:\n{command}" for words, command in _advice(alert)]
        return _lines(
            self._headline(alert), cut_between_words(alert.detail, _LONGEST_DETAIL), *advice, self._runbook(alert)
        )

    def slack_message(self, alert: Alert) -> dict[str, Any]:
        """All text is escaped, and an error's is in a code block, so only the configured mention pings."""
        who = self._owner(alert).mention if alert.kind in _PINGS else None
        mention = "" if not who else f"<!subteam^{who}> " if who.startswith("S") else f"<@{who}> "
        detail = escape(cut_between_words(alert.detail, _LONGEST_DETAIL).replace("```", "'''"), _LONGEST_DETAIL + 200)
        text = _lines(
            mention + escape(self._headline(alert)),
            detail and f"```{detail}```",
            *(f"{escape(words)}:\n```{escape(command)}```" for words, command in _advice(alert)),
            escape(self._runbook(alert)),
            escape(self.link or ""),
        )
        return {"text": text, "unfurl_links": False}

    def page_text(self, alert: Alert) -> str:
        """One line. The cause gives way to the command and the link, which are no use if they are cut."""
        end = " ".join(filter(None, [*(f"{words}: {command}" for words, command in _advice(alert)[:1]), self.link]))
        end = end if len(end) < _LONGEST_PAGE // 2 else self.link or ""
        start = " ".join(
            f"{self._headline(alert)} {cut_between_words(alert.detail, _LONGEST_DETAIL_IN_A_PAGE)}".split()
        )
        return f"{cut_between_words(start, _LONGEST_PAGE - len(end) - 1)} {end}".rstrip()

    def page(self, alert: Alert) -> dict[str, Any]:
        """As the Events API v2 takes it."""
        details = {
            "project": self.settings.title,
            "target": self.target,
            "owner": alert.owner,
            "text": self.text(alert),
        }
        payload = {"summary": self.page_text(alert), "source": "martflow", "severity": "critical"}
        links = {"Runbook": self._owner(alert).runbook, "The run in Prefect": self.link}
        return {
            "payload": payload | {"custom_details": details},
            "links": [{"href": href, "text": text} for text, href in links.items() if href],
        }

    def _headline(self, alert: Alert) -> str:
        return f"{heading(self.settings, self.target)} {alert.headline}"

    def _owner(self, alert: Alert) -> Owner:
        return self.settings.owner_named(alert.owner) or Owner()

    def _runbook(self, alert: Alert) -> str:
        runbook = self._owner(alert).runbook
        return f"Runbook: {runbook}" if runbook and alert.kind in _PINGS else ""


def _advice(alert: Alert) -> list[tuple[str, str]]:
    return [(words, command) for words, command in alert.advice if fits_a_code_block(command, _LONGEST_COMMAND)]


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
