"""A diff for a terminal, a pull request and a program."""

import json
from collections import Counter
from collections.abc import Iterator

from martflow.problems import counted, cut, listed
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.reporting import markdown
from martflow.review.diff.marts import Diff, MartDiff
from martflow.review.diff.rows import COUNTS, Example

_LONGEST_VALUE, _LONGEST_EXAMPLE = 80, 400
_MOST_IN_DETAIL = 50
"""GitHub shows no summary of over 1 MB."""


def as_lines(project: Project, diff: Diff) -> Iterator[tuple[str, str]]:
    """Each with its style."""
    for mart in diff.marts.values():
        style = "red" if mart.error else "bold" if mart.differs or not mart.is_certain else "dim"
        yield f"{mart.label}{_scope(mart)}: {_headline(mart)}", style
        yield from ((f"  {line}", "") for line in _details(mart))
        yield from ((f"  {_example(each)}", "dim") for each in (mart.rows.examples if mart.rows else ()))
        yield from ((f"  {note}", "yellow") for note in mart.notes)
    yield from ((sentence, "yellow") for sentence in _not_built(project, diff))
    yield _verdict(diff), "bold"


def as_markdown(project: Project, diff: Diff) -> str:
    def counts(mart: MartDiff) -> list[str]:
        return [f"{getattr(mart.rows, name):,}" if mart.rows else "?" for name in COUNTS]

    marts = sorted(diff.marts.values(), key=lambda mart: (not mart.error, not mart.differs, mart.is_certain))
    parts = ["## What this changes in the marts", *map(markdown.text, [_verdict(diff), *_not_built(project, diff)])]
    if marts:
        headings = ["Mart", "Rows before", "After", "Added", "Removed", "Changed", "Columns changed"]
        rows = ([mart.label, *counts(mart), len({*mart.types, *mart.renamed.values()})] for mart in marts)
        parts.append(markdown.table(headings, rows, most=1000))
    for mart in [mart for mart in marts if mart.differs or mart.error or mart.notes][:_MOST_IN_DETAIL]:
        parts += [
            f"### {markdown.text(mart.label + _scope(mart))}",
            markdown.lines([_headline(mart), *_details(mart), *mart.notes]),
        ]
        # In a code block, a value cannot mention a person or link an issue.
        if examples := mart.rows and mart.rows.examples:
            parts.append(markdown.code("\n".join(map(_example, examples))))
    return "\n\n".join(parts)


def as_json(diff: Diff) -> dict[str, object]:
    return {"marts": {node: _mart_json(mart) for node, mart in diff.marts.items()}, "not_built": list(diff.not_built)}


def _mart_json(mart: MartDiff) -> dict[str, object]:
    rows = mart.rows
    return {
        "columns": {
            "added": [name for name, (old, _) in mart.types.items() if not old],
            "removed": [name for name, (_, new) in mart.types.items() if not new],
            "retyped": [name for name, (old, new) in mart.types.items() if old and new],
            "renamed": dict(mart.renamed),
            "types": {name: {"before": old, "after": new} for name, (old, new) in mart.types.items()},
            "changed": dict(rows.by_column) if rows else {},
        },
        "rows": {name: getattr(rows, name, None) for name in COUNTS},
        "verdict": _state(mart),
        "is_new": mart.is_new,
        "key": list(mart.key),
        "dates": list(mart.dates),
        "examples": [
            {
                "change": each.change,
                "row": {name: _value(text) for name, text in each.row.items()},
                "values": {
                    name: {"before": _value(old), "after": _value(new)} for name, (old, new) in each.values.items()
                },
            }
            for each in (rows.examples if rows else ())
        ],
        "notes": mart.notes,
        "error": mart.error,
    }


def _value(text: str) -> object:
    return None if text == "NULL" else json.loads(text)


def _scope(mart: MartDiff) -> str:
    return f", for {date_spans(list(mart.dates))}" if mart.dates else ""


def _headline(mart: MartDiff) -> str:
    if (rows := mart.rows) is None:
        return f"its rows were not compared: {mart.error}"
    if mart.is_new:
        return f"new, with {counted(rows.after, 'row')}."
    if rows.are_equal and not mart.is_certain:
        return f"{counted(rows.after, 'row')} on each side, which may hide a change."
    if rows.are_equal and mart.differs:
        return f"other columns, in {counted(rows.after, 'row')}. The values that both sides have are equal."
    if rows.are_equal:
        return f"the same {counted(rows.after, 'row')}."
    how = f"{rows.changed:,} changed, by {', '.join(mart.key)}" if mart.key else "as whole rows"
    return f"{rows.before:,} -> {counted(rows.after, 'row')}: {rows.added:,} added, {rows.removed:,} removed, {how}."


def _details(mart: MartDiff) -> Iterator[str]:
    yield from (f"column {old} renamed: {new}" for old, new in mart.renamed.items())
    for name, (old, new) in mart.types.items():
        yield f"column {name} {f'retyped: {old} -> {new}' if old and new else f'added: {new}' if new else 'removed'}"
    for name, count in mart.rows.by_column.items() if mart.rows else ():
        yield f"column {name} changed in {counted(count, 'row')}"


def _example(example: Example) -> str:
    row = ", ".join(f"{name} {cut(text, _LONGEST_VALUE)}" for name, text in example.row.items())
    values = ", ".join(
        f"{name} {cut(old, _LONGEST_VALUE)} -> {cut(new, _LONGEST_VALUE)}"
        for name, (old, new) in example.values.items()
    )
    sign = {"added": "+", "removed": "-", "changed": "~"}[example.change]
    return cut(f"{sign} {row}{': ' * bool(values)}{values}", _LONGEST_EXAMPLE)


def _not_built(project: Project, diff: Diff) -> Iterator[str]:
    if labels := [*map(project.label, diff.not_built)]:
        yield f"Not compared, since the sandbox has no build from the present files: {listed(labels, most=20)}."


def _state(mart: MartDiff) -> str:
    if mart.error or mart.differs:
        return "failed" if mart.error else "changed"
    return "the same" if mart.is_certain else "uncertain"


def _verdict(diff: Diff) -> str:
    if not diff.marts:
        return "The sandbox holds no mart to compare."
    states = Counter(map(_state, diff.marts.values()))
    counts = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items()))
    return f"Compared {counted(len(diff.marts), 'mart')} with production: {counts}."
