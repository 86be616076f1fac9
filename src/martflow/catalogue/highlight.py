"""Colours SQL. A token that Pygments gets wrong only has the wrong colour."""

from functools import cache
from itertools import groupby

from markupsafe import Markup, escape
from pygments.lexers.sql import GoogleSqlLexer  # type: ignore[import-untyped]
from pygments.token import Comment, Keyword, Name, Number, String  # type: ignore[import-untyped]

_CLASSES = {Keyword: "k", Comment: "c", String: "s", Number: "n", Name.Constant: "n", Name.Variable: "n"}
_lexer = cache(GoogleSqlLexer)


def highlighted(sql: str) -> Markup:
    """Pygments' own formatter marks every name and space too, which would double the size of the site's SQL."""
    tokens = _lexer().get_tokens_unprocessed(sql)
    parts = []
    # After a dot, a word is a name, even one that could be a keyword.
    for name, run in groupby(tokens, key=lambda token: _class_of(token[1], sql.endswith(".", 0, token[0]))):
        text = escape("".join(token[2] for token in run))
        parts.append(f'<span class="{name}">{text}</span>' if name else text)
    return Markup("".join(parts))


@cache
def _class_of(kind: tuple[str, ...], follows_a_dot: bool) -> str | None:
    if follows_a_dot and kind in Keyword:
        return None
    return next((name for family, name in _CLASSES.items() if kind in family), None)
