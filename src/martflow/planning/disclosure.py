"""The one way by which a value of the data leaves the warehouse.

Whatever can quote a value is made in three forms. An outcome holds the one that `samples` lets travel, which by default
is the bare one, and so that is what every log, alert, artifact and record gets. Only a terminal asks for the full form,
and a page always asks for the bare one.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from martflow.problems import Quote, WarehouseError

T = TypeVar("T")
HIDDEN = "(the value is not shown)"

# Only these words of an error are repeated. ERROR() can put any value anywhere into the rest.
_KINDS_OF_ERROR = re.compile(
    r"bad (?:int64|double|bool|numeric) value|division by zero|(?:int64|numeric|floating point) overflow"
    r"|invalid (?:date|datetime|time|timestamp|numeric|bignumeric)\b|invalid input to \w*json"
    r"|failed to parse input string|mismatch between format character|cannot parse regular expression"
    r"|array index|array cannot have a null element|scalar subquery produced more than one element"
    r"|required field|could not (?:cast|convert)|more than one row returned|out of range|overflow"
    r"|the local target cannot run (?:nan|a bignumeric)",
    re.IGNORECASE,
)
# The observed value of these expectations is one of the table's own values.
_REVEALING = re.compile(r"most_common|_(min|max|median|quantile_values)_to|kl_divergence")
_OF_THE_VALUES = re.compile(r"column_(sum|mean|stdev)_to")


class Forms(NamedTuple, Generic[T]):
    bare: T
    travelling: T
    full: T


def passages_of(error: BaseException, may_travel: bool = False) -> tuple[Forms[str], ...]:
    """The parts of its message that can quote a value. Those of an error that it only rewords count too."""
    quotes = (each.quote for each in _with_causes(error) if isinstance(each, WarehouseError) and each.quote)
    worded = ((quote.instead or _in_other_words(quote), quote.text) for quote in quotes)
    return tuple(Forms(words, text if may_travel else words, text) for words, text in worded)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__


def _in_other_words(quote: Quote) -> str:
    kind = _KINDS_OF_ERROR.search(quote.text)
    what = kind[0].lower() if kind else "it failed on the data"
    return f"{what}. The whole error can quote values, so it is shown only {quote.kept_in}."


def travelling(text: str, passages: Iterable[Forms[str]]) -> str:
    """From a text with its full passages."""
    for each in passages:
        text = text.replace(each.full, each.travelling)
    return text


def in_full(text: str, passages: Iterable[Forms[str]]) -> str:
    for each in passages:
        text = text.replace(each.travelling, each.full)
    return text


def bare(text: str, passages: Iterable[Forms[str]]) -> str:
    for each in passages:
        text = text.replace(each.travelling, each.bare)
    return text


def without_values(error: BaseException, text: str | None = None) -> str:
    """The error's message, or a text that holds it, for where no terminal would ask for more."""
    return travelling(str(error) if text is None else text, passages_of(error))


def reveals_values(kind: str, is_restricted: bool = False) -> bool:
    """Whether a type of expectation observes a value of the data. Of a restricted column, only counts may be told."""
    return bool(_REVEALING.search(kind) or (is_restricted and _OF_THE_VALUES.search(kind)))
