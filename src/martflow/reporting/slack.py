"""A run's summary in Slack's Block Kit, and the escaping that all Slack text goes through."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from martflow.planning.outcomes import describe_savings
from martflow.problems import counted, cut, listed
from martflow.project.models import format_duration
from martflow.project.settings import Settings
from martflow.reporting.nodes import NODES
from martflow.reporting.summary import Summary

_SECTION_LIMIT, _HEADER_LIMIT = 3000, 150
_MOST_OWNERS = 8
_MOST_CAUSES = 8
# Characters for each part. They add up to under 10,000, past which Slack may refuse a message of blocks.
_ROOM_FOR_OWNERS, _ROOM_FOR_AN_OWNER, _ROOM_FOR_A_CAUSE = 3400, 2200, 130
_ROOM_FOR_A_NOTE, _ROOM_FOR_MENDS, _ROOM_FOR_GAPS, _ROOM_FOR_COMMANDS = 350, 600, 800, 1300


def escape(text: str, most: int = _SECTION_LIMIT) -> str:
    """Mentions and labelled links both need a <, so escaped text can make neither."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"&[a-z]{0,3}…$", "…", cut(escaped, most))


def heading(settings: Settings, target: str | None) -> str:
    """Every message starts with it."""
    return f"[{settings.title}, {target}]"


def _section(text: str, most: int) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "plain_text", "text": escape(text, most), "emoji": False}}


def _causes(owner: str, lines: Sequence[str], room: int) -> dict[str, Any]:
    title = f"{cut(owner, 60)}: {counted(len(lines), 'root cause')}"
    left = room - len(title) - 30
    shown = lines[: min(_MOST_CAUSES, left // _ROOM_FOR_A_CAUSE)]
    more = [f"and {len(lines) - len(shown):,} more"] if len(lines) > len(shown) else []
    return _section("\n".join([title, *(cut(line, left // len(shown)) for line in shown), *more]), room)


def _command(words: str, command: str) -> dict[str, Any]:
    """Verbatim, so that Slack makes no link or mention of anything in it."""
    text = f"{escape(words)}:\n```{escape(command)}```"
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def fits_a_code_block(command: str, most: int) -> bool:
    """Whole commands only: one that is cut could still run, and do something else."""
    return len(escape(command)) < most and "```" not in command


def _sentences(title: str, sentences: Sequence[str], room: int, more: str) -> dict[str, Any]:
    """As many as fit. Only the first may be cut."""
    lines = [title, *(cut(each, room // 2) for each in sentences[:1])]
    for sentence in sentences[1:]:
        if len(escape("\n".join([*lines, sentence]))) > room - 50:
            lines.append(f"{more} has {len(sentences) - len(lines) + 1:,} more.")
            break
        lines.append(sentence)
    return _section("\n".join(lines), room)


def _commands(summary: Summary) -> Iterator[dict[str, Any]]:
    """In the order to run them, so none follows one that is too long."""
    retry = "press Retry in Prefect, or " if summary.can_be_retried else ""
    resume = [(f"To resume, {retry}run", summary.resume_command)] if summary.resume_command else []
    room = _ROOM_FOR_COMMANDS
    for place, (words, command) in enumerate([*resume, *summary.remedies]):
        room -= len(escape(words))
        if not fits_a_code_block(command, room):
            yield _section(f"The run's summary has the {'other commands' if place else 'command to run'}.", 100)
            return
        room -= len(escape(command))
        yield _command(words, command)


def summary_message(summary: Summary, link: str | None) -> dict[str, Any]:
    title, counts = (
        f"{heading(summary.project.settings, summary.request.target)} {summary.request.title} {summary.result}",
        summary.counts,
    )
    cost = summary.cost or "Nothing billed."
    savings = describe_savings(summary.outcomes)
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": escape(title, _HEADER_LIMIT)}},
        _section(f"{counts}.\nTook {format_duration(summary.seconds)}. {cost} {savings}".rstrip(), _ROOM_FOR_A_NOTE),
    ]
    by_owner: dict[str, list[str]] = defaultdict(list)
    for cause in summary.root_causes:
        first_line = cause.outcome.message.partition("\n")[0]
        by_owner[cause.owner or "No owner"].append(
            f"• {cause.label}, holding back {len(cause.held_back)}: {first_line}"
        )
    owners = sorted(by_owner, key=lambda owner: -len(by_owner[owner]))
    for owner in owners[:_MOST_OWNERS]:
        room = min(_ROOM_FOR_AN_OWNER, _ROOM_FOR_OWNERS // min(len(owners), _MOST_OWNERS))
        blocks.append(_causes(owner, by_owner[owner], room))
    notes = {
        "Also failing": [f"{owner} ({len(by_owner[owner])})" for owner in owners[_MOST_OWNERS:]],
        "Cancelled": summary.cancelled,
        "Errors": [str(error) for error in summary.stray_errors],
        "Waived": [f"{each.label} ({each.outcome.waiver})" for each in summary.waived],
        "Warnings": [each.label for each in summary.warned]
        + [str(each) for outcome in summary.outcomes for each in outcome.warnings],
    }
    blocks += [
        _section(f"{name}: {listed(items, most=10)}", _ROOM_FOR_A_NOTE) for name, items in notes.items() if items
    ]
    if mended := summary.mended:
        blocks.append(_sentences("Past dates:", mended, _ROOM_FOR_MENDS, "The run's summary"))
    if summary.state:
        blocks.append(_sentences(summary.state, summary.out_of_date, _ROOM_FOR_GAPS, "martflow status"))
    blocks += _commands(summary)
    if link:
        blocks.append(
            {
                "type": "context",
                "elements": [
                    {"type": "mrkdwn", "text": f"<{escape(link)}|Open the run>. Its artifact {NODES} lists every node."}
                ],
            }
        )
    return {"text": escape(f"{title}. {counts}.", _ROOM_FOR_A_NOTE), "blocks": blocks}
