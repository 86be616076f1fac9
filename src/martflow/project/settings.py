"""The project's own settings, under [tool.martflow] in pyproject.toml."""

import re
import tomllib
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from martflow.problems import CannotStartError, InvalidFileError, Location, did_you_mean
from martflow.project.files import odd_space_hint, read_text
from martflow.project.models import Bytes, KeyPath, Model, Seconds, validate
from martflow.project.names import Names, slug
from martflow.sql.names import DATASET_PATTERN, PROJECT_PATTERN

SETTINGS_FILE, DEPLOYMENTS_FILE = "pyproject.toml", "prefect.yaml"
LOCAL_TARGET = "local"
NAME_PATTERN = "[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?"
_FOR_BIGQUERY = {
    "location",
    "billing_project",
    "credentials_block",
    "endpoint",
    "kms_key",
    "allow_filtered",
    "allow_masked",
}
_IMAGE = r"[a-z0-9][a-z0-9.:-]*(/[a-z0-9][a-z0-9._-]*)+"
_KMS_KEY = r"projects/[\w.:-]+/locations/[\w-]+/keyRings/[\w-]+/cryptoKeys/[\w-]+"


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {rule}.")
        return value

    return AfterValidator(check)


def known_location(text: str) -> str:
    if not re.fullmatch(r"(?i)us|eu|[a-z]+-[a-z]+\d+", text, re.ASCII):
        raise ValueError(f"{text!r} is not a location. Use US, EU or a region such as europe-west2.")
    return text.lower() if "-" in text else text.upper()


def known_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or " Use a name such as Asia/Tokyo."
        raise ValueError(f"unknown time zone {name!r}.{hint}") from None
    return name


ProjectId = Annotated[str, _matching(PROJECT_PATTERN, "a project id. Use letters, digits and hyphens")]
Dataset = Annotated[str, _matching(DATASET_PATTERN, "a dataset name. Use ASCII letters, digits and _")]
_TargetName = Annotated[str, _matching(r"[\w-]+", "a target name. Use letters, digits, _ and -")]
ParameterName = Annotated[
    str, AfterValidator(lambda name: name.removeprefix("@").lower()), _matching(r"[a-z_]\w*", "a parameter's name")
]
_Concurrency = Annotated[StrictInt, Field(ge=1)]


def _known_placeholders(pattern: str) -> str:
    for name in re.findall(r"\{(.*?)\}", pattern):
        if name not in ("user", "dataset"):
            raise ValueError(f"{{{name}}} means nothing here. Use {{user}} and {{dataset}}.")
    if not re.fullmatch(rf"(?:{PROJECT_PATTERN}\.)?{DATASET_PATTERN}", re.sub(r"\{\w+\}", "x", pattern)):
        raise ValueError(
            f'{pattern!r} is not a dataset. Write it as "{{user}}_{{dataset}}" or "shop-dev.{{user}}_{{dataset}}", '
            "with ASCII letters, digits and _ in the dataset."
        )
    return pattern


class Target(Model):
    warehouse: Literal["duckdb", "bigquery"] = "duckdb"
    write_to: Annotated[str, AfterValidator(_known_placeholders)] | None = None
    expiration_days: Annotated[StrictInt, Field(ge=1, le=3660)] = 7
    protected: StrictBool = False
    concurrency: _Concurrency | None = None
    location: str | None = None
    billing_project: ProjectId | None = None
    credentials_block: Annotated[str, _matching("[a-z0-9-]+", "a block name. Use a-z, digits and -")] | None = None
    results_topic: str | None = None
    kms_key: (
        Annotated[str, _matching(_KMS_KEY, "a key. Give its whole name, from projects/ to cryptoKeys/…")] | None
    ) = None
    allow_filtered: StrictBool = False
    allow_masked: StrictBool = False
    endpoint: Annotated[str, _matching(r"https?://[^\s/@]+/?", "an address such as http://127.0.0.1:9050")] | None = (
        None
    )

    @property
    def is_production(self) -> bool:
        return self.warehouse == "bigquery" and not self.write_to


class Alerts(Model):
    sla: Annotated[Seconds, Field(ge=10)] | None = None
    heartbeat_timeout: Annotated[Seconds, Field(ge=40)] = 600
    deadline_margin: Seconds = 600
    most_messages: Annotated[StrictInt, Field(ge=1)] = 10

    @property
    def resume_after(self) -> float:
        """Seconds after a crash. A worker reports a dead process twice, which would crash an instant resume."""
        return min(60, self.heartbeat_timeout / 2)

    @property
    def resume_within(self) -> float:
        """Seconds after a crash, by which the run must be under way again."""
        return self.resume_after + min(240, self.heartbeat_timeout)


class Owner(Model):
    mention: (
        Annotated[str, _matching("[UWS][A-Z0-9]{2,}", "the id of a Slack user or group, such as S0123ABCD")] | None
    ) = None
    runbook: (
        Annotated[str, _matching(r"https?://[^\s<>|]+", "an address such as https://wiki.example.com/x")] | None
    ) = None


class Settings(Model):
    project: ProjectId
    name: Annotated[str, _matching(NAME_PATTERN, "a name. Use at most 40 of a-z, digits and inner hyphens")] | None = (
        None
    )
    image: Annotated[str, _matching(_IMAGE, "an image's name without a tag, such as HOST/PATH")] | None = None
    dataset: Dataset = "marts"
    record_dataset: Dataset = "martflow"
    staging_dataset: Dataset = "martflow_staging"
    maximum_bytes_billed: Bytes | None = None
    timezone: Annotated[str, AfterValidator(known_timezone)] = "UTC"
    run_date_offset: Annotated[StrictInt, Field(ge=-3660, le=3660)] = 0
    concurrency: _Concurrency = 8
    probes_per_minute: Annotated[StrictInt, Field(ge=1)] = 120
    tasks_per_minute: Annotated[StrictInt, Field(ge=1)] | None = None
    samples: StrictBool = False
    skip_unchanged: StrictBool = False
    catch_up_days: Annotated[StrictInt, Field(ge=0, le=3660)] = 14
    date_parameters: tuple[ParameterName, ...] = ()
    alerts: Alerts = Field(default_factory=Alerts)
    owners: dict[str, Owner] = Field(default_factory=dict)
    target: str = LOCAL_TARGET
    targets: dict[_TargetName, Target] = Field(default_factory=dict)

    @property
    def names(self) -> Names:
        return Names(self.name)

    @property
    def title(self) -> str:
        """What messages call the project."""
        return self.name or self.project

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def owner_named(self, owner: str | None) -> Owner | None:
        """Growth and growth are one team, as they have one channel."""
        return next((each for name, each in self.owners.items() if owner and slug(name) == slug(owner)), None)

    def run_date(self, scheduled: datetime) -> date:
        return scheduled.astimezone(self.zone).date() + timedelta(days=self.run_date_offset)

    def latest_date(self, now: datetime) -> date:
        """The last run date that is not in the future."""
        return max(self.run_date(now), now.astimezone(self.zone).date())

    @property
    def production_target(self) -> str | None:
        """The first on BigQuery that is no sandbox, for advice."""
        return next((name for name, each in self.targets.items() if each.is_production), None)

    def concurrency_of(self, target: str) -> int:
        return self.find_target(target).concurrency or self.concurrency

    def find_target(self, name: str) -> Target:
        targets = {LOCAL_TARGET: Target(), **self.targets}
        if name not in targets:
            hint = did_you_mean(name, targets) or f" The targets are {', '.join(targets)}."
            raise CannotStartError(f"unknown target {name!r}.{hint}")
        return targets[name]

    def describe_target(self, name: str) -> str:
        """So that nobody takes a sandbox for production."""
        return f"sandbox {name}" if name in self.targets and self.targets[name].write_to else name


def project_root(given: str | Path | None) -> Path:
    return Path(given).resolve() if given else find_root(Path.cwd())


def find_root(start: Path) -> Path:
    """The nearest folder, from `start` upwards, whose pyproject.toml has martflow's settings."""
    start = start.resolve()
    for folder in (start, *start.parents):
        if has_settings(folder):
            return folder
    raise CannotStartError(
        f"no {SETTINGS_FILE} with a [tool.martflow] table in {start} or above it. "
        "Pass --project-dir, or start a project with `martflow init`."
    )


def names_around(start: Path) -> Names:
    """Of the project in or above a folder, if there is one, even if its other settings are wrong."""
    try:
        table = _read_table(find_root(start))[1]
    except (CannotStartError, InvalidFileError):
        return Names(None)
    name = table.get("name") if isinstance(table, dict) else None
    return Names(slug(str(name)) if name else None)


def has_settings(folder: Path) -> bool:
    try:
        return (folder / SETTINGS_FILE).is_file() and _read_table(folder)[1] is not None
    except InvalidFileError:
        return True  # Passing over a broken file could build the project above it instead.


def load_settings(root: Path) -> Settings:
    try:
        if not (root / SETTINGS_FILE).is_file():
            raise CannotStartError(f"no {SETTINGS_FILE} in {root}. Start a project with `martflow init`.")
        text, table = _read_table(root)
        if table is None:
            message = 'no [tool.martflow] table. Add one, with project = "your-project-id".'
            raise InvalidFileError.at(Location(SETTINGS_FILE), message)
        settings = validate(Settings, table, lambda keys: _locate(text, keys))
        try:
            settings.find_target(settings.target)
        except CannotStartError as error:
            raise InvalidFileError.at(_locate(text, ["target"]), str(error)) from None
        for name, target in settings.targets.items():
            if "expiration_days" in target.model_fields_set and not target.write_to:
                message = f"expiration_days is for a sandbox. Add write_to to the target {name}."
                raise InvalidFileError.at(_locate(text, ["targets", name, "expiration_days"]), message)
            if target.warehouse == "duckdb" and (keys := sorted(target.model_fields_set & _FOR_BIGQUERY)):
                message = f'{keys[0]} is for BigQuery. Add warehouse = "bigquery" to the target {name}.'
                raise InvalidFileError.at(_locate(text, ["targets", name, keys[0]]), message)
    except InvalidFileError as error:
        raise CannotStartError(str(error), error.problems) from None
    return settings


def _read_table(root: Path) -> tuple[str, object]:
    text = read_text(root, SETTINGS_FILE)
    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).partition(" (at ")
        numbers = [int(number) for number in re.findall(r"\d+", place)] or [text.count("\n") + 1]
        hint = odd_space_hint(text, numbers[0]) or "Check the quotes and brackets; text needs straight quotes."
        message = f"not valid TOML: {cause}. {hint}"
        raise InvalidFileError.at(Location(SETTINGS_FILE, *numbers), message) from None
    return text, tools.get("martflow") if isinstance(tools, dict) else None


def _locate(text: str, keys: KeyPath) -> Location:
    """tomllib keeps no positions, so follow the keys through the text, passing over comments."""
    code = re.sub(r"#.*", lambda comment: " " * len(comment[0]), text)
    heading = re.search(r"tool\s*\.\s*martflow", code)
    offset = heading.start() if heading else 0
    for key in keys:
        pattern = re.compile(rf"(?<![\w-]){re.escape(str(key))}[\"']?\s*[=.\]]")
        if found := pattern.search(code, offset):
            offset = found.start()
    return Location.of_offset(SETTINGS_FILE, text, offset)
