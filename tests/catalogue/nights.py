"""A chain of marts below a table of prices, and its nights."""

import random
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from martflow.catalogue.exemptions import exemptions_of
from martflow.catalogue.facts import gather
from martflow.catalogue.trust import trust_in
from martflow.planning.request import Request
from martflow.warehouse.connect import open_warehouse
from tests.driver import Driven
from tests.helpers import short

TODAY = datetime.now(UTC).date()
POSITIVE = "type: expect_column_values_to_be_between, kwargs: {column: price, min_value: 1}"
WAIVER = {"waive": ["suite:raw.prices"], "reason": "A typo in the ERP"}
CHAIN = {
    "sql/_sources.yml": "raw.prices: {owner: platform}",
    "sql/clean.sql": "SELECT sku, price FROM raw.prices",
    "sql/joined.sql": "SELECT sku, price FROM marts.clean",
    "sql/shown.sql": "CREATE VIEW marts.shown AS SELECT sku, price FROM marts.joined",
    "sql/report.sql": "SELECT MIN(price) AS price FROM marts.shown",
    "sql/report.yml": "owner: finance",
    "sql/daily.sql": "SELECT @run_date AS day, MIN(price) AS price FROM marts.clean",
    "sql/daily.yml": "mode: partition\npartition_by: day\nrestate: always",
    "sql/lowest.sql": "SELECT MIN(price) AS price FROM marts.daily",
    "sql/apart.sql": "SELECT 1 AS price",
    "expectations/raw/prices.yml": f"owner: merchandising\nexpectations:\n- {{{POSITIVE}}}",
}


def ago(days):
    return TODAY - timedelta(days=days)


def night(folder, day, price=None, **asked):
    if price is not None:
        folder.write({"data/raw/prices.csv": f"sku,price\n1,100\n2,{price}\n"})
    opener = SimpleNamespace(connect=lambda project, target, hook: closing(open_warehouse(project, target)))
    return Driven(opener, Request(root=folder.root, first=day, **asked), random.Random(0)).finish().summary


def verdicts(folder):
    with folder.warehouse() as warehouse:
        facts = gather(folder.load(), "local", warehouse, datetime.now(UTC))
    return {short(node): each for node, each in trust_in(facts, exemptions_of(facts)).items()}
