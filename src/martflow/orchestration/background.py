"""Side work of a run, such as artifacts, which must neither slow the build nor fail it."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from prefect import get_run_logger

T = TypeVar("T")


def attempt(what: str, chore: Callable[[], T]) -> T | None:
    try:
        return chore()
    except Exception as error:
        get_run_logger().warning("Could not %s: %s", what, without_password(str(error)))
        return None


def without_password(text: str) -> str:
    """An error can quote PREFECT_API_URL, and Prefect makes the UI's address from it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def in_background(work: Callable[[], T]) -> "Future[T]":
    """With the caller's context, in a thread that Python does not wait for as it exits."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future


def ends_within(future: "Future[Any]", seconds: float) -> bool:
    return bool(wait([future], seconds).done)


@contextmanager
def repeatedly(what: str, chore: Callable[[], object], every: float, only_in_between: bool = False) -> Iterator[None]:
    """Runs `chore` in a thread of its own while the block runs. By default also near its start, and at its end."""
    done = threading.Event()

    def loop() -> None:
        delay = every if only_in_between else min(every, 1)
        while not done.wait(delay):
            attempt(what, chore)
            delay = every

    looping = in_background(loop)
    try:
        yield
    finally:
        done.set()
        looping.result()
        if not only_in_between:
            attempt(what, chore)
