"""Each name that the manual gives exists in the product."""

import inspect
import re
import tomllib
from pkgutil import resolve_name

import pytest
import typer

from martflow.cli.app import app
from martflow.project.mart_settings import MartSettings
from martflow.project.settings import Settings
from tests.helpers import REPOSITORY

# The page on development shows only the flags of the test tools.
PAGES = [REPOSITORY / "README.md", *sorted(set(REPOSITORY.glob("docs/*.md")) - {REPOSITORY / "docs/development.md"})]
# The manual also shows the flags of these programs.
OTHER_PROGRAMS = re.compile(r"\b(prefect|gcloud|bq) |^plan ")
DAY = "2025-03-14"
# The calls work in this order on a new project. `doctor`, `pull` and `ui` are left to their own tests.
CALLS = [
    ("init",),
    ("schemas",),
    ("graph",),
    ("run", "--date", DAY),
    ("backfill", "--from", DAY, "--to", DAY, "--select", "shop_days+"),
    ("status",),
    ("repair", "--accept"),
    ("suggest", "raw.shops"),
    ("history",),
    ("history", "marts.daily_sales"),
    ("docs",),
    ("setup", "--dry-run"),
    ("run", "--date", DAY, "--target", "dev", "--select", "shop_ranking"),
    ("diff", "--target", "dev"),
]


def table_under(page, heading):
    """The cells of each row of the first table below a heading."""
    text = (REPOSITORY / "docs" / page).read_text("utf-8").split(f"\n## {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()[2:]
    assert lines
    return [line.strip("| ").split(" | ") for line in lines]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def commands_in(cell):
    return [usage.split()[0] for usage in code_in(cell)]


def keys_in(document):
    """At any depth."""
    if isinstance(document, dict):
        return set(document) | keys_in(list(document.values()))
    return {key for each in document for key in keys_in(each)} if isinstance(document, list) else set()


@pytest.fixture(scope="module")
def flags():
    """By command."""
    group = typer.main.get_command(app)
    context = typer.Context(group)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    return {
        name: {flag for each in command.get_params(context) for flag in each.opts + each.secondary_opts}
        for name, command in commands.items()
    }


def test_the_reference_lists_the_commands(flags):
    documented = {name for row in table_under("reference.md", "Commands") for name in commands_in(row[0])}
    assert documented == set(flags)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_flag_exists_on_the_command_that_it_is_shown_with(page, flags):
    any_flag = set().union(*flags.values())
    # Backticks and the ends of lines part one command from the next.
    for text in re.split(r"[`\n]", page.read_text("utf-8")):
        shown = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))
        if shown and not OTHER_PROGRAMS.search(text):
            call = re.search(r"\bmartflow ([a-z]+) ", text)
            assert shown <= (flags[call[1]] if call else any_flag), text


@pytest.mark.parametrize(
    ("page", "heading", "model"),
    [("reference.md", "Project settings", Settings), ("marts.md", "Settings", MartSettings)],
)
def test_each_setting_exists(page, heading, model):
    documented = {key.removesuffix(".<name>") for row in table_under(page, heading) for key in code_in(row[0])}
    assert documented <= set(model.model_fields)


def test_the_examples_of_project_settings_are_accepted():
    """The reference leaves the keys of targets, alerts and owners to these examples."""
    blocks = [block for page in PAGES for block in re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
    examples = [block for block in blocks if "[tool.martflow" in block]
    assert examples
    for example in examples:
        with_optional_keys = re.sub(r"^# (\w+ = )", r"\1", example, flags=re.MULTILINE).replace("…", "shop-billing")
        given = tomllib.loads(with_optional_keys)["tool"]["martflow"]
        assert Settings.model_validate({"project": "shop-prod", **given}).model_fields_set >= set(given)


def test_each_python_name_exists_with_its_parameters():
    for name, parameters in table_under("reference.md", "Python"):
        found = resolve_name(name.strip("`"))
        signature = inspect.signature(getattr(found, "fn", found))
        assert [each.lstrip("*") for each in code_in(parameters)] == list(signature.parameters), name


@pytest.mark.slow
def test_each_json_key_is_printed(folder, api):
    (folder.root / "pyproject.toml").unlink()
    printed = {}
    for command, *arguments in CALLS:
        result = folder.cli(command, *arguments, "--json")
        assert result.code == 0, result.stderr
        printed[command] = printed.get(command, set()) | keys_in(result.json)
    for row in table_under("reference.md", "Commands"):
        for command in printed.keys() & commands_in(row[0]):
            assert set(re.findall(r'"(\w+)"', row[-1])) <= printed[command], command

    folder.write({"sql/broken.sql": "SELECT ("})
    run = folder.run(day=DAY).json
    objects = {
        "node": run["nodes"][0],
        "expectation": next(each for node in run["nodes"] for each in node["expectations"]),
        "error, warning": run["errors"][0],
    }
    for name, fields in table_under("reference.md", "JSON"):
        without_values = re.sub(r"\(.*?\)", "", fields)
        assert set(code_in(without_values)) <= set(objects[name]), name


@pytest.mark.parametrize("page", [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")], ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path
