"""The `martflow` command. Each of its own is the function `command` in a module, loaded only when it is called."""

import gc
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from martflow.cli.options import ProjectDir
from martflow.cli.process import as_a_process

_COMMANDS = {
    "Writing marts": {
        "init": "Start a project that is ready to deploy: a small shop, or with --empty one mart.",
        "import": "Write a project from a compiled dbt project, and say what became of each model and test.",
        "run": "Build the marts, each as soon as its own parents are done.",
        "query": "Run a BigQuery SELECT on the target.",
        "graph": "Show which mart reads what, and every mistake in the files.",
        "check": "Find every mistake without building. With a BigQuery target, dry-run each mart and suite.",
        "impact": "List the marts that a change to a table or a column can change, with their owners and deadlines.",
        "test": "Run the SQL unit tests in tests/marts/, in memory.",
        "diff": "Compare the marts that a sandbox has built with production's: columns, rows and values.",
        "pull": "Write each source's real columns, and some rows if asked, from BigQuery into data/.",
    },
    "Guarding data": {
        "suggest": "Profile a table and print a starter suite that passes on it.",
        "validate": "Run suites on the tables as they stand. Builds nothing, and needs no Prefect server.",
        "docs": "Write the catalogue: a static site of every mart, with its lineage, health and cost.",
        "schemas": "Write the JSON Schemas in schemas/, which give completion in an editor.",
    },
    "Operating": {
        "history": "Show the run record: the latest runs, or one table's builds and validations.",
        "status": "Say which marts and dates are missing, stale or built with older SQL, and why. Builds nothing.",
        "repair": "Build what `status` lists, in order. Drops no rows that it cannot rebuild.",
        "backfill": "Rebuild a range of dates, and leave the present right.",
        "undo": "Put back the rows that a mart's last write replaced, from the clone that is kept for 7 days.",
        "ui": "Serve the Prefect UI with this project's local runs, until Ctrl-C.",
        "iam": "Print the gcloud and bq commands that give an account the least roles for a target.",
        "setup": "Save the blocks and automations in Prefect, from settings and the environment.",
        "doctor": "Try everything that a night needs, on BigQuery and Prefect themselves. Touches no mart.",
        "listen": "Start the daily deployment, with resume, for each load-complete message on Pub/Sub.",
    },
}


class _Commands(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Enough for a list, and for a guess at a mistyped name.
        self.commands = {
            name: TyperCommand(name, help=text) for group in _COMMANDS.values() for name, text in group.items()
        }

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            return None
        from martflow.cli.terminal import execute

        command = import_module(f"martflow.cli.{cmd_name}").command
        alone = typer.Typer(add_completion=False, rich_markup_mode=None)
        alone.command(cmd_name, help=self.commands[cmd_name].help)(
            wraps(command)(lambda **given: execute(command, given))
        )
        return typer.main.get_command(alone)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, group in _COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl(list(group.items()))

    def invoke(self, ctx: Any) -> Any:
        """A program that asks for JSON gets it for a bad call too."""
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            if as_json:
                from martflow.cli.terminal import print_errors_as_json

                print_errors_as_json(error.format_message())
            raise


app = typer.Typer(
    cls=_Commands,
    help="Build BigQuery data marts from plain SELECT files, as one Prefect flow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"martflow {version('martflow')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    project_dir: ProjectDir = None,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # At Python's 700, walking Prefect's and sqlglot's objects takes a fifth of a run.
    try:
        with as_a_process():
            app(prog_name="martflow")
    finally:
        gc.freeze()  # Spares the last walks, as Python exits.
