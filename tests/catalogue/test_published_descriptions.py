"""Descriptions reach BigQuery, at no cost."""

from datetime import timedelta

import pytest
from google.cloud import bigquery

from martflow.warehouse.bigquery.descriptions import descriptions_of
from tests.driver import Site
from tests.helpers import DAY


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_every_kind_of_mart_publishes_what_it_gives_or_inherits_and_leaves_the_rest(bench):
    def held(name):
        found = descriptions_of(bench.admin.get_table(f"{bench.dataset}.{name}"))
        return {".".join(path): text for path, text in found.items()}

    def night(number, text):
        """The marts that ran a statement, and the edits of a description."""
        columns = f"{{id: {{description: {text}}}, day: {{description: {'日' * 1100}}}}}"
        bench.folder.write(
            {"sql/_sources.yml": f"raw.t: {{ready: exists, columns: {columns}}}", "sql/f.yml": f"description: {text}"}
        )
        sent.clear()
        bench.stand_in.statements.clear()
        assert [each.outcome.message for each in site.run(DAY + timedelta(days=number)).root_causes] == []
        labels = (each.labels.get("mart", "").rpartition("-")[2] for each in bench.stand_in.statements)
        edits = [each.body for each in sent if each.method in ("PATCH", "PUT") and "record_" not in each.path]
        return sorted(label for label in labels if label in marts), edits

    sent, reply_to = [], bench.stand_in.reply_to
    bench.stand_in.reply_to = lambda request: sent.append(request) or reply_to(request)
    settings = (bench.folder.root / "pyproject.toml").read_text()
    bench.folder.write({"pyproject.toml": settings.replace("timezone", "skip_unchanged = true\ntimezone")})
    marts = {
        "same": (
            "SELECT id AS key, STRUCT(id AS id, n AS n) AS pair FROM raw.t",
            "columns: {pair.n: {description: N}}",
        ),
        "daily": "SELECT id, @run_date AS today FROM raw.t",
        "days": (
            "SELECT day, id, id + 1 AS next FROM raw.t WHERE day = @run_date",
            "mode: partition\npartition_by: day",
        ),
        "shown": ("SELECT key FROM marts.same", "mode: view\ndescription: A view"),
        "f": "CREATE FUNCTION marts.f(x INT64) AS (x + 1)",
    }
    site = Site(bench).load("t", [(DAY, 1, 2)]).marts(**marts)
    night(0, "First")
    assert held("same") == {"key": "First", "pair.id": "First", "pair.n": "N"}
    assert held("days") == {"id": "First", "day": "日" * 1023 + "…"}

    table = bench.admin.get_table(f"{bench.dataset}.days")
    table.schema = [bigquery.SchemaField(each.name, each.field_type, description="Console") for each in table.schema]
    bench.admin.update_table(table, ["schema"])
    built, edits = night(1, "Second")
    assert set(built) == {"daily", "days"}
    assert not any("view" in edit for edit in edits)
    assert (held("same")["key"], held("daily")) == ("Second", {"id": "Second"})
    assert held("days") == {"id": "Second", "day": "日" * 1023 + "…", "next": "Console"}
    assert held("shown") == {"": "A view", "key": "Second"}
    assert bench.admin.get_routine(f"{bench.dataset}.f").description.startswith("Second\nmartflow: ")
    assert {(each.state, *each.redefined) for each in site.status().values()} == {("current",)}

    built_again, edits = night(2, "Second")
    assert built_again == built
    assert {key for edit in edits for key in edit} == {"labels"}
