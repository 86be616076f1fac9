"""The templates by which an automation speaks for a run: one that crashed, never started, is queued or is overdue."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from martflow.alerts.incidents import CRASH
from martflow.orchestration.alerting.crashes import key_prefix
from martflow.orchestration.events import QUEUED, REPORTED, RESUMING, RUN_COUNT
from martflow.project.models import format_duration
from martflow.project.names import BACKFILL, BACKFILLS, DAILY_NAME, RECOVERY, WATCHDOG, WATCHES
from martflow.project.settings import Settings
from martflow.reporting.nodes import PROGRESS
from martflow.reporting.slack import heading

_ESCAPED = "replace('&', '&amp;') | replace('<', '&lt;') | replace('>', '&gt;')"
_TARGET = "{{ flow_run.parameters.target or 'no target' }}"
_LINK = "{{ flow_run | ui_url or '' }}"
_RELAYED = "{% if event.payload.get('text') %}{{ event.payload.get('text') }}{% else %}"
# They are taken from the event, as the run may have moved on since.
_STATE = (
    "{% set state = event.event.rpartition('.')[2] %}"
    "{% set message = event.resource.get('prefect.state-message', '') %}"
    f"{{% set attempts = event.resource.get('{RUN_COUNT}', 0) | int %}}"
    f"{{% set is_a_daily_crash = state == 'Crashed' and deployment.name == '{DAILY_NAME}' %}}"
    # The SLA's trigger brings the run's start, or else an end that came just too late.
    f"{{% set is_overdue = state in ('Running', 'Completed', 'Cancelled') or message.startswith('{REPORTED}') %}}"
)


def slack_text(settings: Settings) -> str:
    return _RELAYED + _escaped(_trouble(settings, "\n", 1500)) + "{% endif %}"


def page_text(settings: Settings) -> str:
    """PagerDuty takes 1,024 characters, so a command that would not fit is left to Slack."""
    whole, brief = _trouble(settings, " ", 400), _trouble(settings, " ", 400, with_command=False)
    choice = "{% set whole %}" + whole + "{% endset %}{% if whole | length <= 1024 %}{{ whole }}{% else %}" + brief
    return _RELAYED + choice + "{% endif %}{% endif %}"


def page_key(settings: Settings) -> str:
    """Crashes share one incident, which `crashes.py` resolves. A later attempt has its own key, so that it rings."""
    is_later = "attempts > 1 or (flow_run.empirical_policy.retry_type and not is_a_daily_crash)"
    crash = f"{key_prefix(settings, _TARGET)}/{CRASH}{{% if {is_later} %}}/{{{{ event.id }}}}{{% endif %}}"
    own = _STATE + "{% if is_overdue %}{{ flow_run.id }}{% else %}" + crash + "{% endif %}"
    return "{% if event.payload.get('dedup_key') %}{{ event.payload.get('dedup_key') }}{% else %}" + own + "{% endif %}"


def _escaped(template: str) -> str:
    return "{% filter " + _ESCAPED + " %}" + template + "{% endfilter %}"


def _trouble(settings: Settings, new_line: str, longest_cause: int, with_command: bool = True) -> str:
    names, alerts = settings.names, settings.alerts
    facts = (
        _STATE + "{% set asked = flow_run.parameters or {} %}"
        "{% set never_ran = not attempts or event.payload.intended['from'] == 'PENDING' %}"
        f"{{% set is_backfill = flow.name == '{names.flow(BACKFILL)}' %}}"
        f"{{% set is_watchdog = flow.name == '{names.flow(WATCHDOG)}' %}}"
        "{% set day %}{{ asked.date or '' }}{% if flow_run and not asked.date %}"
        + _run_date(settings)
        + "{% endif %}{% endset %}"
    )
    subject = (
        "{% if is_watchdog %}The watchdog{% elif not is_backfill %}The run for {{ day }}"
        "{% elif asked.first_date %}The backfill of {{ asked.first_date }} to {{ asked.last_date }}"
        "{% else %}The repair{% endif %}"
    )
    step = f", run:{new_line}{_command(settings)}" if with_command else ", press Retry."
    overdue = (
        f"The run {{{{ flow_run.name }}}} has not finished within its SLA of {format_duration(alerts.sla or 0)}. "
        f"It keeps running. Its artifact {PROGRESS} says what it is waiting for."
    )
    resumed = (
        f"{subject} crashed: {{{{ event.payload.initial_state.message | default('') | truncate({longest_cause}) }}}}"
        f"{new_line}It is being resumed. Nobody is paged unless that fails or a deadline is at risk."
    )
    queued = (
        f"{subject} is queued behind an earlier run, and starts when that ends.{new_line}"
        f"If that one is for another date and this one cannot wait{step}"
    )
    ended = (
        subject + " {{ 'crashed' if state == 'Crashed' else 'failed' }}"
        "{{ ' again' if is_a_daily_crash and attempts > 1 else '' }}"
        "{{ ' before it started' if never_ran else '' }}: "
        f"{{{{ message | truncate({longest_cause}) }}}}{new_line}"
        "{% if is_a_daily_crash and attempts < 2 %}"
        f"No resume got under way within {format_duration(alerts.resume_within)}. {{% endif %}}"
        "{% if state == 'Crashed' and never_ran %}"
        "The cause, such as a failed git_clone, is in its log or else in the worker's own output. "
        "{% elif state == 'Crashed' %}See that the worker is up and has enough memory. {% endif %}"
        f"Once that is mended{step}"
    )
    news = (
        f"{{% if is_overdue %}}{overdue}{{% elif state == '{RESUMING}' %}}{resumed}"
        f"{{% elif state == '{QUEUED}' %}}{queued}{{% else %}}{ended}{{% endif %}}"
    )
    return f"{facts}{heading(settings, _TARGET)} {news}{new_line}{_LINK}"


def _command(settings: Settings) -> str:
    """tojson spells out quotes and angle brackets, so that any value is safe in the shell and in Slack."""
    names = settings.names
    return (
        f"prefect deployment run {{% if is_watchdog %}}{names.flow(WATCHES)}{{% elif is_backfill %}}"
        f"{names.flow(BACKFILLS)} -p resume=true{{% else %}}{names.flow(RECOVERY)} -p date={{{{ day }}}}{{% endif %}}"
        "{% for name, value in asked | dictsort if value "
        "and name not in ('date', 'resume', 'reapply', 'allow_uncommitted') "
        "and (is_backfill or name not in ('waive', 'reason', 'waived_by')) %}"
        " -p '{{ name }}={{ value | tojson | replace('`', '\\\\u0060') }}'{% endfor %}"
    )


def _run_date(settings: Settings) -> str:
    """A template has no time zones, so it gets the moments at which the offset changes."""
    changes, offsets = _offsets(settings.zone)
    shifts = [offset + settings.run_date_offset * 24 * 3600 for offset in offsets]
    shift = f"{shifts}[{changes} | select('le', at.timestamp()) | list | length]"
    day = f"at.fromtimestamp(at.timestamp() + {shift}, at.tzinfo).date()"
    return "{% set at = flow_run.expected_start_time %}{{ " + day + " }}"


def _offsets(zone: ZoneInfo) -> tuple[list[int], list[int]]:
    """For this decade and the next, so that `setup` saves the same until the next begins."""

    def offset(moment: datetime) -> int:
        return int((moment.astimezone(zone).utcoffset() or timedelta()).total_seconds())

    first = datetime(datetime.now(UTC).year // 10 * 10, 1, 1, tzinfo=UTC)
    changes, offsets = [], [offset(first)]
    for day in (first + timedelta(days=n) for n in range(1, 20 * 365)):
        if offset(day) != offsets[-1]:
            quarters = (day - timedelta(minutes=15 * n) for n in range(96, -1, -1))
            changes.append(int(next(each for each in quarters if offset(each) != offsets[-1]).timestamp()))
            offsets.append(offset(day))
    return changes, offsets
