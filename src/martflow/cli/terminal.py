"""Output in which users' text stays text, and the exit codes."""

import base64
import datetime
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from martflow.problems import CannotStartError, Problem
from martflow.warehouse.stop import StoppedError

OK, FAILED, NOT_ATTEMPTED, INTERRUPTED = 0, 1, 2, 130
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SET_BY_CI = ("GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI", "JENKINS_URL", "TF_BUILD")


def is_private() -> bool:
    """Whether only the person who asked sees the output. That of a CI job is a log, which others read."""
    return not any(map(os.environ.get, _SET_BY_CI))


def plain(text: object, style: str = "") -> Text:
    """Text with no markup, whose control characters are shown and not obeyed."""
    return Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text)), style)


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


def print_lines(output: Console, lines: Iterable[tuple[str, str]]) -> None:
    for text, style in lines:
        output.print(plain(text, style))


def print_problems(output: Console, errors: Iterable[Problem], warnings: Iterable[Problem] = ()) -> None:
    print_lines(output, ((f"{warning.location}: warning: {warning.message}", "yellow") for warning in warnings))
    print_lines(output, ((str(error), "red") for error in errors))


def print_warnings(output: Console, warnings: Iterable[str]) -> None:
    """Those that have no place in a file."""
    print_lines(output, ((f"warning: {each}", "yellow") for each in warnings))


def print_json(document: object) -> None:
    text = json.dumps(jsonable(document), ensure_ascii=(sys.stdout.encoding or "").lower() != "utf-8", indent=2)
    print(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)


def jsonable(value: object) -> object:
    """Dates as ISO 8601, NUMERIC as a string, BYTES as base64, and non-finite numbers as BigQuery spells them."""
    match value:
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case None | str() | int() | float():
            return value
        case dict():
            return {str(key): jsonable(inner) for key, inner in value.items()}
        case list() | tuple():
            return [jsonable(inner) for inner in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case Decimal():
            digits = f"{value:f}"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case bytes():
            return base64.b64encode(value).decode()
        case _:
            return str(value)


def execute(command: Callable[..., int], arguments: dict[str, Any]) -> NoReturn:
    try:
        code = command(**arguments)
    except CannotStartError as error:
        console(stderr=True).print(plain(error if error.problems else f"martflow: {error}", "red"))
        if arguments.get("as_json"):
            print_errors_as_json(error.problems or str(error))
        code = NOT_ATTEMPTED
    except (KeyboardInterrupt, StoppedError):
        code = INTERRUPTED
    raise typer.Exit(code)


def print_errors_as_json(errors: Iterable[Problem] | str) -> None:
    if isinstance(errors, str):
        print_json({"errors": [{"path": None, "line": None, "column": None, "message": errors}]})
    else:
        print_json({"errors": [error.to_json() for error in errors]})
