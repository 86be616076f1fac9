"""The keys that say who may read a mart, and how its table is labelled."""

import re
import unicodedata
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, NamedTuple

import sqlglot
from pydantic import AfterValidator, BeforeValidator, Field
from sqlglot import exp
from sqlglot.errors import SqlglotError

from martflow.project.models import Model

OWN_PREFIX = "martflow_"
"""Of the labels and the row policies that martflow keeps for itself."""
UNRESTRICTED = "none"
_MEMBER = r"(user|group|serviceAccount):[^\s\"'\\@]+@[^\s\"'\\@,]+|domain:[\w.-]+|principal(Set)?://[^\s\"'\\]+"
_MEMBER_KINDS = {kind.lower(): kind for kind in ("user", "group", "serviceAccount", "domain")}


class Given(StrEnum):
    """How a column came by its policy tag."""

    DECLARED = "declared"
    INHERITED = "inherited"
    BY_HAND = "by hand"


class PolicyTag(NamedTuple):
    name: str
    given: Given


def _policy_tag(text: str) -> str:
    if text.lower() == UNRESTRICTED:
        return UNRESTRICTED
    if not re.fullmatch(r"projects/[\w.:-]+/locations/[\w-]+/taxonomies/[\w-]+/policyTags/[\w-]+", text, re.ASCII):
        raise ValueError(
            f"{text!r:.100} is not a policy tag. Give its whole name, as in "
            "projects/p/locations/us/taxonomies/1/policyTags/2, or none."
        )
    return text


def _member(text: str) -> str:
    kind, _, name = (part.strip() for part in text.partition(":"))
    member = f"{_MEMBER_KINDS[kind.lower()]}:{name}" if kind.lower() in _MEMBER_KINDS else text
    if not re.fullmatch(f"{_MEMBER}|allUsers|allAuthenticatedUsers", member) or not member.isprintable():
        raise ValueError(f"{text!r:.100} is not a principal. Write group:, user:, serviceAccount: or domain: first.")
    return member


def _as_members(value: object) -> object:
    """YAML reads `- group: a@example.com` as a key with a value."""

    def joined(each: object) -> object:
        return "{}:{}".format(*next(iter(each.items()))) if isinstance(each, Mapping) and len(each) == 1 else each

    if isinstance(value, str):
        return [word for word in value.split(",") if word.strip()]
    return list(map(joined, value)) if isinstance(value, list) else value


def _role(text: str) -> str:
    if not re.fullmatch(r"((projects|organizations)/[\w.:-]+/)?roles/[\w.]+", text, re.ASCII):
        raise ValueError(f"{text!r:.100} is not a role. Give its whole name, as in roles/bigquery.dataViewer.")
    if text == "roles/bigquery.filteredDataViewer":
        raise ValueError("only a row policy may give this role. Use row_policies.")
    return text


def _label(text: str) -> str:
    is_allowed = all(each in "_-" or re.match("Ll|Lo|N", unicodedata.category(each)) for each in text)
    if not is_allowed or len(text) > 63 or len(text.encode()) > 128:
        raise ValueError(f"{text!r:.70} is no label. Use at most 63 lower-case letters, digits, _ and -.")
    return text


def _label_key(text: str) -> str:
    if not _label(text)[:1].isalpha():
        raise ValueError("a label's key starts with a letter.")
    return _not_our_own(text)


def _not_our_own(name: str) -> str:
    if name.lower().startswith(OWN_PREFIX):
        raise ValueError(f"names that start with {OWN_PREFIX} are martflow's own. Choose another.")
    return name


def _policy_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,255}", text, re.ASCII):
        raise ValueError(f"{text!r:.70} cannot name a row policy. Use ASCII letters, digits and _.")
    return _not_our_own(text)


def _filter(text: str) -> str:
    """It goes into a statement of martflow's, so it must not reach beyond its brackets."""
    try:
        (condition,) = sqlglot.parse(text, read="bigquery")
    except (SqlglotError, ValueError):
        condition = None
    if not isinstance(condition, exp.Condition) or text.rstrip().endswith(";"):
        raise ValueError(f"{text!r:.100} is not one SQL condition, such as region = 'east'.")
    return text


def _flag_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


Members = Annotated[
    tuple[Annotated[str, AfterValidator(_member)], ...],
    BeforeValidator(_as_members, json_schema_input_type=list[str] | str),
]
PolicyTagName = Annotated[str, AfterValidator(_policy_tag)]
_LabelValue = Annotated[
    str, BeforeValidator(_flag_as_text, json_schema_input_type=str | int | bool), AfterValidator(_label)
]


class RowPolicy(Model):
    grantees: Annotated[Members, Field(min_length=1)]
    """Who sees these rows, such as group:east@example.com."""
    filter: Annotated[str, BeforeValidator(_flag_as_text, json_schema_input_type=str | bool), AfterValidator(_filter)]
    """An SQL condition on the mart's columns."""


def _without_empty_entries(value: object) -> object:
    return {key: each for key, each in value.items() if each is not None} if isinstance(value, Mapping) else value


_UNDOABLE = BeforeValidator(_without_empty_entries)
Labels = Annotated[dict[Annotated[str, AfterValidator(_label_key)], _LabelValue], Field(max_length=40), _UNDOABLE]
Grants = Annotated[dict[Annotated[str, AfterValidator(_role)], Members], _UNDOABLE]
RowPolicies = Annotated[dict[Annotated[str, AfterValidator(_policy_name)], RowPolicy], _UNDOABLE]
