"""What becomes of each kind of model. test_nights.py holds the moved ones to dbt's rows."""

import pytest

from martflow.project.yaml_file import parse_yaml
from tests.importing.manifests import BY_DAY, EVENTS, converted, draft, incremental, model, relation

ALL = f"select * from {EVENTS}"
RECENT = "where day >= date_sub(current_date(), interval 3 day)"
IF_RECENT = f"{ALL} {{% if is_incremental() %}} {RECENT} {{% endif %}}"
OVERWRITE = {"incremental_strategy": "insert_overwrite", "partition_by": BY_DAY}
BATCHES = {"incremental_strategy": "microbatch", "partition_by": BY_DAY}
SNAPSHOT = {"materialized": "snapshot", "unique_key": "id", "strategy": "timestamp", "updated_at": "updated_at"}
BY_EVENT = {"source": {"config": {"event_time": "day"}}}
LATEST = f"(select max(day) from {relation('m')})"
NEWER = "{% if is_incremental() %} where day > (select max(day) from {{ this }}) "


def hook(sql):
    return {"post-hook": [{"sql": sql}]}


@pytest.mark.parametrize(
    ("node", "why"),
    [
        (model(node={"language": "python"}), "written in python"),
        (model(materialized="materialized_view"), "materialization materialized_view"),
        (model(node={"compiled_code": None}), "did not compile"),
        (model(sql=f"select * from (select * from {EVENTS} where false limit 0)", raw="select"), "a sample"),
        (model(sql=f"{ALL} union all select * from {relation('m')}"), "reads its own table"),
        (model(partition_by=BY_DAY | {"granularity": "hour"}), "by the hour"),
        (model(partition_by=BY_DAY | {"time_ingestion_partitioning": True}), "ingestion time"),
        (model(grants={"select": ["ann"]}), "is not a role"),
        (model(**hook("delete from {{ this }} where n < 0")), "a hook that martflow cannot run: delete from"),
        (model(**hook("grant `roles/x` on table other.t to 'user:a@b.c'")), "a hook that martflow cannot run"),
        (model(**hook("{% if target.name == 'prod' %} select 1 {% endif %}")), "'target' is undefined"),
        (model(**hook("{{ this.__class__.__init__ }}")), "Only dbt can render its hook"),
        (incremental(ALL, IF_RECENT), "compiled for a first build"),
        (incremental(f"{ALL} where day = '2025-03-09'", "where day = '{{ var('day') }}'"), "Jinja wrote 2025-03-09"),
        (incremental(unique_key="id || kind"), "unique_key is an expression"),
        (incremental(unique_key="id", merge_update_columns=["n"]), "only some columns"),
        (incremental(incremental_strategy="insert_overwrite"), "only partitions of time"),
        (incremental(ALL, "{{ model.batch.event_time_start }}", **BATCHES), "times of the batch"),
        (model(**SNAPSHOT, hard_deletes="new_record"), "hard_deletes: new_record"),
        (model(materialized="seed"), "was not found"),
        (model(materialized="seed", node={"columns": {"email": {"policy_tags": ["a"]}}}), "has a policy tag"),
        (model(materialized="seed", node={"original_file_path": "../secret.csv"}), "within the dbt project"),
    ],
)
def test_what_would_give_other_rows_is_left(node, why):
    assert why in draft(node).verdict.why_left


@pytest.mark.parametrize(
    ("node", "why"),
    [
        (model(raw="{% set kinds = run_query('select 1') %}"), "queried the warehouse"),
        (model(raw="{{ adapter.get_columns_in_relation(this) }}"), "looked up tables"),
        (model(raw="select {{ run_started_at.year }}"), "the time or the id"),
        (model(sql="select 20250309 as n", raw="select {{ var('day') }} as n"), "Jinja wrote 20250309"),
        (model(hours_to_expiration=6), "hours_to_expiration"),
        (model(contract={"enforced": True}), "contract"),
        (incremental(ALL, "limit {{ 3 if is_incremental() else 9 }}"), "does not show whether is_incremental()"),
        (incremental(f"{ALL} where n > 5", "{% if is_incremental() %} where n > 5 {% endif %}"), "neither its table"),
        (incremental(f"{ALL} where day = current_date('Asia/Tokyo')"), "both are the same day"),
        (incremental(f"{ALL} where ts > timestamp_sub(current_timestamp(), interval 3 hour)"), "the midnight"),
        (incremental(f"{ALL}, {LATEST} as latest"), "To start from nothing"),
        (incremental(f"{ALL} where day > {LATEST}", NEWER + "{% else %} where n > 5 {% endif %}"), "had other SQL"),
        (incremental(f"{ALL} where day > {LATEST} and n > 5", NEWER + "and n > 5 {% endif %}"), "had other SQL"),
        (incremental(f"{ALL} where day = '2020-01-01'", "{{ var('day') }}"), "neither its table"),
        (incremental(unique_key="id", incremental_predicates=["n > 1"]), "incremental_predicates"),
        (incremental(f"{ALL} {RECENT}", **OVERWRITE, partitions=["current_date()"]), "in place of those in"),
    ],
)
def test_what_may_give_other_rows_is_for_review_and_says_so_in_its_file(node, why):
    conversion, files = converted(node)
    assert conversion.drafts["model.shop.m"].verdict.status == "review"
    assert files["sql/m.sql"].startswith("-- Review: ")
    assert why in files["sql/m.sql"]


@pytest.mark.parametrize(
    ("sql", "status"), [(f"{ALL} where day >= current_date", "moved"), (f"{ALL} where day >= '2020-01-01'", "left")]
)
def test_the_branch_is_followed_into_macros(sql, status):
    macros = {"since": "() %}{% if not is_incremental() %} '2020-01-01' {% else %} current_date {% endif %}"}
    assert draft(incremental(sql, f"{ALL} where day >= {{{{ since() }}}}"), macros=macros).verdict.status == status


def test_a_word_that_stands_outside_the_branch_too_proves_nothing():
    raw = "select * from a.b where x {% if is_incremental() %} and {{ var('f') }} {% endif %} and y"
    assert draft(incremental("select * from a.b where x and y", raw)).verdict.status == "review"


def test_only_a_clock_that_gives_a_day_or_picks_rows_becomes_the_run_date():
    sql = "select current_timestamp() as stamp, current_date as day, 'current_date' as t from a.b where d = date(current_timestamp)"
    found = draft(incremental(sql))
    assert (
        found.sql
        == "select current_timestamp() as stamp, @run_date as day, 'current_date' as t from a.b where d = date(TIMESTAMP(@run_date))"
    )
    assert found.verdict.status == "moved"


@pytest.mark.parametrize(
    ("where", "edited"),
    [
        ("n between 1 and 2 and day > {} and x", "n between 1 and 2 and (day > {} OR {}) and x"),
        ("x and y or day > {} order by 1", "(x and y or day > {} OR {}) order by 1"),
        (
            "case when x and y then day > {} end -- new\nlimit 1",
            "(case when x and y then day > {} end OR {}) -- new\nlimit 1",
        ),
    ],
)
def test_a_condition_on_its_own_table_holds_while_that_is_empty(where, edited):
    parts = ("(select max(day) from `marts.m`)", "NOT EXISTS (SELECT 1 FROM `marts.m`)")
    assert draft(incremental(f"select * from a.b where {where.format(LATEST)}")).sql.endswith(edited.format(*parts))


@pytest.mark.parametrize(
    ("where", "mode", "window"),
    [
        (RECENT, "overwrite", None),
        (f"{RECENT} and day <= current_date()", "overwrite", None),
        ("where day = current_date() - 1", "partition", [-1, -1]),
    ],
)
def test_no_day_is_emptied_that_insert_overwrite_would_keep(where, mode, window):
    settings = draft(incremental(f"{ALL} {where}", **OVERWRITE)).settings
    assert settings["mode"] == mode
    assert settings.get("partition_window") == window


def test_a_parent_that_is_rendered_gets_no_filter():
    found = draft(incremental(ALL, "{{ source('raw', 'events').render() }}", **BATCHES), **BY_EVENT)
    assert found.sql == "select * from `raw.events`"
    assert found.settings["mode"] == "overwrite"


def test_a_batch_that_may_give_other_days_is_for_review():
    assert draft(incremental(f"select shipped as day from {EVENTS}", **BATCHES), **BY_EVENT).verdict.status == "review"


def test_hooks_that_grant_or_set_row_policies_become_settings():
    policy = (
        "(region, who) %}create or replace row access policy {{ this.name }}_{{ region }} on {{ this }} grant to ('{{ who }}')"
        "filter using ({% if region %} region = '{{ region }}' {% else %} true {% endif %})"
    )
    script = "{{ policy('a', 'group:a@x.io') }}; {{ policy(who='group:all@x.io') }};\n-- And one more.\n"
    script += 'GRANT `roles/bigquery.dataViewer` ON TABLE {{ this }} TO "user:b@x.io"'
    node = model(grants={"roles/bigquery.dataViewer": "user:a@x.io"}, **hook(script))
    settings = draft(node, macros={"policy": policy}).settings
    assert settings["grants"] == {"roles/bigquery.dataViewer": ["user:a@x.io", "user:b@x.io"]}
    assert settings["row_policies"] == {
        "m_a": {"grantees": ["group:a@x.io"], "filter": "region = 'a'"},
        "m_": {"grantees": ["group:all@x.io"], "filter": "true"},
    }


def test_the_layout_and_the_policy_tags_move():
    tag = "projects/p/locations/us/taxonomies/1/policyTags/2"
    by_range = {"field": "n", "data_type": "int64", "range": {"start": 0, "end": 90, "interval": 10}}
    node = model(partition_by=by_range, cluster_by="a, b", node={"columns": {"email": {"policy_tags": [tag]}}})
    assert parse_yaml(converted(node)[1]["sql/m.yml"], "").data == {
        "cluster_by": ["a", "b"],
        "partition_by": "n",
        "partition_range": {"start": 0, "end": 90, "step": 10},
        "columns": {"email": {"policy_tag": tag}},
    }


@pytest.mark.parametrize(
    "compiled",
    [
        "with __dbt__cte__d as (select ')'), __dbt__cte__e as (\nselect * from __dbt__cte__d\n) select __dbt__cte__e.n from __dbt__cte__e",
        "with __dbt__cte__e as (select 1)\n--EPHEMERAL-SELECT-WRAPPER-START\nselect * from (\nselect __dbt__cte__e.n from __dbt__cte__e\n--EPHEMERAL-SELECT-WRAPPER-END\n)",
    ],
    ids=["dbt 1", "dbt 2"],
)
def test_an_ephemeral_model_is_read_as_a_view(compiled):
    reader = model(sql=compiled, parents=["model.shop.e"])
    assert draft(reader, model("e", materialized="ephemeral")).sql == "select `e`.n from `marts.e`"


def test_the_reader_of_an_ephemeral_model_that_is_left_is_left_too():
    broken = model("e", materialized="ephemeral", node={"compiled_code": None})
    assert "ephemeral model e" in draft(model(parents=["model.shop.e"]), broken).verdict.why_left


def test_strings_stay_as_they_are():
    text = f"'''{EVENTS}  \n\n\n\nx'''"
    assert (
        draft(model(sql=f"\n\nselect {text}  \n\n\n\nfrom {EVENTS}", raw="{# Why. #}")).sql
        == f"-- Why.\nselect {text}\n\nfrom `raw.events`"
    )


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        ({}, {"ready": "exists"}),
        (
            {"freshness": {"warn_after": {"count": 25, "period": "hour"}}},
            {"optional": True, "ready": {"column": "ts"}, "lag_days": 2},
        ),
        (
            {"freshness": {"error_after": {"count": 1, "period": "day"}, "filter": "n > 0"}},
            {
                "ready": {
                    "query": "SELECT DATE(MAX(ts)) >= DATE_SUB(@run_date, INTERVAL 1 DAY) FROM `raw.events` WHERE n > 0"
                }
            },
        ),
    ],
)
def test_freshness_becomes_readiness(source, rule):
    files = converted(model(), source={"loaded_at_field": "ts"} | source)[1]
    assert parse_yaml(files["sql/_sources.yml"], "").data == {"raw.events": rule}


def test_a_seed_keeps_the_types_that_dbt_gave_it_and_its_spaces(tmp_path):
    (tmp_path / "seeds").mkdir()
    rows = "code;rate;day;at;flag;none;zip;name\r\n007;1.200;2025-03-01;2025-03-01 10:00:00;True;;007; a\r\n"
    (tmp_path / "seeds/m.csv").write_bytes(rows.encode("utf-8-sig"))
    found = draft(model(materialized="seed", delimiter=";", column_types={"ZIP": "text"}), folder=tmp_path)
    types = ["INT64", "FLOAT64", "DATE", "DATETIME", "BOOL", "INT64", "STRING", "STRING"]
    assert list(found.settings["columns"].values()) == types
    assert found.seed.decode() == rows.replace("; a", ';" a"')


@pytest.mark.parametrize("sql", ["", "-- Nothing yet.", "{% if false %} delete {% endif %};"])
def test_a_hook_that_does_nothing_holds_no_model_back(sql):
    assert draft(model(**hook(sql))).verdict.status == "moved"
