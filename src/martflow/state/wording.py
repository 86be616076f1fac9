"""The reasons for leaving a partition as it is, in words."""

from martflow.project.project import Project
from martflow.state.verdicts import Held, Hold

_WHY = {
    Hold.REWRITTEN: "the rows that it read of {input} have been rewritten, so building it again could lose some",
    Hold.LOOKUP: "it looked up {input}, which has changed since, so building it again would use today's rows of that",
    Hold.UNWATCHED: "martflow cannot tell which days of {input} it read, nor whether those are still there",
    Hold.SNAPSHOT: "it keeps {input} as that stood on each date, and today's rows would take the place of those",
    Hold.FINAL: "`restate: never` makes its built dates final",
    Hold.EXPIRED: "{input} no longer has the days that it reads",
    Hold.CLOCK: "its SQL picks rows by the clock, so a past date would get today's",
    Hold.OWN_ROWS: "it adds to its earlier rows, and began with rows that martflow cannot build again",
    Hold.ONLY_GOES_ON: "it takes in each date once, on its night, and today's rows would stand for those of that date",
    Hold.TOO_OLD: "it adds to its earlier rows, so it must be built again from its first date, by `martflow repair`",
}


def why_held(project: Project, held: Held) -> str:
    if held.hold is Hold.REWRITTEN and held.input is None:
        return "its rows were accepted as they stood, so building it again could lose some"
    return _WHY[held.hold].format(input=project.label(held.input or ""))


def why_unwatched(project: Project, node: str) -> str:
    """It follows the name of the mart."""
    setting = "Set `look_back_days` in its .yml"
    if node in project.sources:
        setting += f", and `date_column` for {project.label(node)} in sql/_sources.yml"
    return (
        f"picks rows of {project.label(node)} by @run_date in a way that martflow cannot follow, "
        f"so that is not watched for late rows. {setting}."
    )
