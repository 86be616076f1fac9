import csv
import io
import json
import random

import duckdb
import pytest

from martflow.warehouse.duckdb.formats import csv_rows
from tests.helpers import Folder

CLEAN = 'id,name,zip,amount,day\n1,山田,0150,1200.5,2025-01-03\n2,"Smith, J",1234,30,2025-02-14\n3,,0001,7,2025-02-15\n'
ROWS = [
    (1, "山田", "0150", 1200.5, "2025-01-03"),
    (2, "Smith, J", "1234", 30.0, "2025-02-14"),
    (3, None, "0001", 7.0, "2025-02-15"),
]
SEMICOLONS = CLEAN.replace(",", ";").replace("Smith;", "Smith,")
ALL = "SELECT * FROM raw.t"


def schema(**types):
    return json.dumps(
        [{"name": name, **(kind if isinstance(kind, dict) else {"type": kind})} for name, kind in types.items()]
    )


def refusal(folder):
    result = folder.cli("query", ALL)
    assert result.code == 1
    return result.stderr


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        pytest.param(CLEAN, "", id="clean"),
        pytest.param(SEMICOLONS, "", id="semicolons"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), "", id="bom and crlf"),
        pytest.param(CLEAN.replace("\n", "\r\n", 2), "", id="mixed line ends"),
        pytest.param("\n" + CLEAN.replace("\n2", "\n\n  \n,,,,\n2") + "\n\n", "", id="blank rows"),
        pytest.param(CLEAN.replace("\n", ",\n"), "", id="trailing separator"),
        pytest.param(SEMICOLONS.replace(";", "; "), "", id="space after separator"),
        pytest.param(CLEAN.replace("2025-01-03", "2025/1/3"), "", id="year first with slashes"),
        pytest.param("売上,,,,\n\n" + CLEAN, "skip_rows: 2", id="title"),
        pytest.param(CLEAN.encode("cp932"), "encoding: cp932", id="shift-jis"),
        pytest.param(SEMICOLONS.replace(";", "\t").encode("utf-16"), "encoding: utf-16", id="unicode text"),
    ],
)
def test_a_csv_as_people_save_it_gives_the_clean_table(folder, content, rule):
    folder.write({"data/raw/t.csv": content, "sql/_sources.yml": f"raw.t: {{{rule}}}"})
    assert folder.rows("SELECT id, name, zip, amount, day FROM raw.t") == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Sales\n" + CLEAN, "2:1: this row has 5 fields, but the header on line 1 has 1"),
        ("Sales\n" + SEMICOLONS, "skip_rows"),
        ("Sales,,,,\n" + CLEAN, "skip_rows"),
        (CLEAN + "4,short\n", "5:1: this row has 2 fields"),
        (CLEAN + "4,a,1,2,2025-01-01,long\n", "5:1: this row has 6 fields"),
        (CLEAN + '4,"open,1,2,2025-01-01\n5,b,1,2,2025-01-01\n', "5:1: this row cannot be split"),
        (CLEAN + "Total,,,1237.5,\n", "5:1: id has 'Total', but most of its values are INT64"),
        ("a,,b\n1,,2\n3,4,5\n", "3:1: field 2 has a value, but no name"),
        (CLEAN + CLEAN, "5:1: this row repeats the header"),
        (SEMICOLONS.replace("1200.5", "1200,5"), "2:1: amount has '1200,5', a local way to write"),
        ("shop;amount\nA;1.200\nB;950\nC;12.500\n", "2:1: amount has '1.200', which may be a local way to write"),
        ("shop\tamount\nA\t950\nB\t-12.345\n", "3:1: amount has '-12.345', which may be a local way to write"),
        (CLEAN + "\ufeff" + CLEAN, "5:1: this row repeats the header"),
        (CLEAN + '4,"a"b,1,2,2025-01-01\n', "5:1: this row cannot be split"),
        ("day\n01/02/2025\n03/02/2025\n", "a local way to write"),
        ("price\n¥1200\n¥30\n", "a local way to write"),
        ("day\n2025-02-30\n", "2:1: day has '2025-02-30', not a valid DATE"),
        ("id,ID\n1,2\n", "has 'ID' twice"),
        ("1,2\n3,4\n", "holds values, not column names"),
        ("", "no header"),
        (CLEAN.encode("cp932"), "set its `encoding`"),
        (CLEAN.encode("utf-16"), "set its `encoding`"),
    ],
)
def test_an_ambiguous_csv_is_refused_by_name_and_cause(folder, content, expected):
    message = refusal(folder.write({"data/raw/t.csv": content}))
    assert message.startswith("data/raw/t.csv:")
    assert expected in message


@pytest.mark.parametrize("kind", ["INT64", "NUMERIC"])
def test_a_schema_does_not_make_a_point_a_decimal_one(folder, kind):
    folder.write({"data/raw/t.csv": "shop;n\nA;1.000\n", "data/raw/t.schema.json": schema(shop="STRING", n=kind)})
    assert "`decimal_point: true`" in refusal(folder)
    assert folder.write({"sql/_sources.yml": "raw.t: {decimal_point: true}"}).rows("SELECT n = 1 FROM raw.t") == [
        (True,)
    ]


@pytest.mark.parametrize("content", ["a;n\nx;1.200\ny;0.125\n", "a;n\nx;1.200\ny;1.5\n", "a,n\nx,1.200\n"])
def test_a_point_marks_decimals_where_the_file_shows_it(folder, content):
    assert folder.write({"data/raw/t.csv": content}).rows(ALL)[0] == ("x", 1.2)


def test_a_comma_in_a_name_is_not_taken_for_the_separator(folder):
    assert folder.write({"data/raw/t.csv": "shop;size, in words\nA;big, very\n"}).rows(ALL) == [("A", "big, very")]


@pytest.mark.parametrize("seed", range(8))
def test_any_text_comes_back_however_a_csv_is_saved(folder, seed):
    rng = random.Random(seed)
    pieces = ["a", "b c", " ", ",", ";", "\t", "|", '"', '""', "\n", "山", "'", "\\", "#", "x0"]
    rows = [[f"r{n}", *("".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(3))] for n in range(60)]
    delimiter, quoting = ",;\t|"[seed % 4], csv.QUOTE_ALL if seed >= 4 else csv.QUOTE_MINIMAL
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"]))
    for row in [["x0", "x1", "x2", "x3"], *rows]:
        writer.writerows([row + [""] * rng.choice([0, 0, 2]), *[[]] * rng.choice([0, 0, 1])])
    folder.write({"data/raw/t.csv": rng.choice(["", "\ufeff"]) + text.getvalue()})
    empty = "" if quoting == csv.QUOTE_ALL else None
    assert folder.rows(ALL) == [tuple(cell or empty for cell in row) for row in rows]


def test_a_bignumeric_is_not_rounded_to_fit(folder):
    folder.write(
        {"data/raw/t.csv": f"n\n1.5{'0' * 30}\n0.{'3' * 19}\n", "data/raw/t.schema.json": schema(n="BIGNUMERIC")}
    )
    assert "t.csv:3:1: n has" in refusal(folder)


def test_codes_stay_text_however_late_the_first_one_comes(folder):
    numbers = "".join(f"{n},{n}\n" for n in range(1, 30_000))
    folder.write({"data/raw/t.csv": f"zip,card\n{numbers}007,12345678901234567890\n"})
    assert folder.rows(f"{ALL} WHERE zip LIKE '0%'") == [("007", "12345678901234567890")]


def test_the_rows_below_the_sample_decide_a_type_too(folder, monkeypatch):
    monkeypatch.setattr(csv_rows, "SAMPLE_ROWS", 2)
    text = "amount,sparse,seen,zip\n1,,2025-03-01,01\n2,,2025-03-02,02\n2.5, 7,2025-03-03 9:05,03\n"
    assert folder.write({"data/raw/t.csv": text}).rows(ALL)[1:] == [
        (2.0, None, "2025-03-02T00:00:00", "02"),
        (2.5, 7, "2025-03-03T09:05:00", "03"),
    ]
    message = refusal(folder.write({"data/raw/t.csv": "zip\n01\n12\n13\n14\nTotal\n"}))
    assert "t.csv:6:1: zip has 'Total'" in message


@pytest.mark.parametrize("untidy", ["", "  \n"])
def test_quoted_text_is_kept_as_it_is_and_its_lines_are_counted(folder, untidy):
    long = "x" * 3_000_000
    text = f'n,note\r\n1," a\r\n\n,\n""b"""\n{untidy}2,""\n,\n3,\n4,5" nail\n'
    assert folder.write({"data/raw/t.csv": text}).rows(ALL) == [(1, ' a\n\n,\n"b"'), (2, ""), (3, None), (4, '5" nail')]
    assert folder.write({"data/raw/t.csv": f"{text}5,{long}"}).rows("SELECT MAX(LENGTH(note)) FROM raw.t") == [
        (len(long),)
    ]
    assert f"t.csv:{10 + bool(untidy)}:1: n has 'x'" in refusal(folder.write({"data/raw/t.csv": f"{text}x,y\n"}))


def test_a_schema_makes_the_types_of_a_csv_exact(folder):
    types = schema(code="STRING", price="NUMERIC", seen="TIMESTAMP", local="DATETIME", ok="BOOLEAN", raw="BYTES")
    text = "PRICE,code,seen,local,ok,raw\n0.123456789,12,2025-03-01 09:00 +09:00,2025/3/1 9:05,1,aGk=\n"
    folder.write({"data/raw/t.csv": text, "data/raw/t.schema.json": types})
    assert folder.rows(ALL) == [("12", "0.123456789", "2025-03-01T00:00:00+00:00", "2025-03-01T09:05:00", True, "aGk=")]


ITEMS = {
    "type": "RECORD",
    "mode": "REPEATED",
    "fields": [{"name": "qty", "type": "INTEGER"}, {"name": "tags", "type": "STRING", "mode": "REPEATED"}],
}


def test_a_schema_types_nested_and_repeated_fields(folder):
    lines = '\ufeff{"id": "1", "items": [{"qty": 2, "tags": ["a"]}, {"qty": null}]}\r\n\n{"id": 9007199254740993}'
    folder.write({"data/raw/t.jsonl": lines, "data/raw/t.schema.json": schema(id="INT64", items=ITEMS)})
    assert folder.rows(ALL) == [(1, [{"qty": 2, "tags": ["a"]}, {"qty": None, "tags": []}]), (9007199254740993, [])]


def test_a_single_value_for_a_repeated_field_is_a_list_of_one(folder):
    folder.write(
        {"data/raw/t.jsonl": '{"items": {"qty": 2, "tags": "a"}}', "data/raw/t.schema.json": schema(items=ITEMS)}
    )
    assert folder.rows(ALL) == [([{"qty": 2, "tags": ["a"]}],)]


def test_json_lines_keep_every_digit_and_byte_at_any_depth(folder):
    types = schema(price="NUMERIC", seen="TIMESTAMP", raw="BYTES", n="INT64", code="STRING", any="JSON")
    row = (
        '{"s": {"price": 12345678901234567.123456789, "seen": "2025-03-01 09:00 +09:00", "raw": "XAD/", "n": " ", '
        '"code": 12, "any": {"a": [1.5]}}}'
    )
    nested = schema(s={"type": "RECORD", "fields": json.loads(types)})
    folder.write({"data/raw/t.jsonl": row, "data/raw/t.schema.json": nested})
    assert folder.rows("SELECT s.* EXCEPT (`any`), JSON_VALUE(s.`any`.a[0]) FROM raw.t") == [
        ("12345678901234567.123456789", "2025-03-01T00:00:00+00:00", "XAD/", None, "12", "1.5")
    ]


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("t.csv", "id\n1\n1.5\n", "t.csv:3:1: id has '1.5', not a valid INT64"),
        ("t.csv", "idd\n1\n", "no column id, which t.schema.json lists. Did you mean idd?"),
        ("t.csv", "id,more\n1,2\n", "the column more is not in t.schema.json"),
        ("t.jsonl", '{"id": 1}\n\n{"id": 1.5}', "t.jsonl:3:1: id has '1.5'"),
        ("t.jsonl", '{"id": 1, "Name": 2}', "the key Name is not in t.schema.json"),
        ("t.jsonl", '{"id": [1]}', "id is not a single INT64"),
        ("t.csv", 'id\n1\n""\n', "t.csv:3:1: id is empty, but its mode is REQUIRED"),
        ("t.jsonl", '{"id": 9223372036854775808}', "not a valid INT64"),
        ("t.jsonl", "{}", "id is empty, but its mode is REQUIRED"),
        ("t.jsonl", '{"id": 1}\n{"id": ', "t.jsonl:2:1: this line is not one JSON object"),
        ("t.parquet", "not parquet", "t.parquet:1:1: the file cannot be read"),
        ("t.xlsx", "", "t.xlsx is not read"),
    ],
)
def test_rows_that_do_not_fit_the_schema_are_refused(folder, file, content, expected):
    types = schema(id={"type": "INT64", "mode": "REQUIRED"})
    assert expected in refusal(folder.write({f"data/raw/{file}": content, "data/raw/t.schema.json": types}))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (schema(id="INTEGR"), "unknown type 'INTEGR'"),
        (schema(id={"type": "INT64", "mod": "REPEATED"}), "unknown key 'mod'. Did you mean mode?"),
        ('[{"name": "id",}]', "t.schema.json:1:"),
    ],
)
def test_a_bad_schema_is_refused(folder, content, expected):
    assert expected in refusal(folder.write({"data/raw/t.jsonl": "", "data/raw/t.schema.json": content}))


def test_json_without_a_schema_keeps_codes_and_finds_dates(folder):
    folder.write({"data/raw/t.jsonl": '{"zip": "0150", "day": "2025-03-01", "ship": {"n": 1}}\n{"late": 1.5}\n'})
    assert folder.rows("SELECT zip, DATE_DIFF(day, DATE '2025-02-28', DAY), ship.n, late FROM raw.t") == [
        ("0150", 1, 1, None),
        (None, None, None, 1.5),
    ]


def test_an_empty_jsonl_is_an_empty_table(folder):
    folder.write({"data/raw/t.jsonl": "", "data/raw/u.jsonl": "", "data/raw/u.schema.json": schema(items=ITEMS)})
    assert folder.rows("SELECT COUNT(*) FROM raw.t UNION ALL SELECT COUNT(i.qty) FROM raw.u, u.items AS i") == [
        (0,),
        (0,),
    ]


def test_parquet_is_read_in_an_awkward_folder_and_never_rounded_to_fit(tmp_path):
    folder = Folder(tmp_path / "it's [day=1] 売上").write({"data/other-1/raw/t.parquet": ""})
    duckdb.sql("SELECT 2.5::DOUBLE AS n").write_parquet(str(folder.root / "data/other-1/raw/t.parquet"))
    assert folder.rows("SELECT * FROM other-1.raw.t") == [(2.5,)]
    folder.write({"data/other-1/raw/t.schema.json": schema(n="NUMERIC")})
    assert folder.rows("SELECT * FROM other-1.raw.t") == [("2.5",)]
    folder.write({"data/other-1/raw/t.schema.json": schema(n="INT64")})
    assert "n has '2.5', which is no INT64" in folder.cli("query", "SELECT * FROM other-1.raw.t").stderr


def test_parquets_narrow_numbers_are_widened_and_a_nan_equals_nothing(folder):
    folder.write({"data/raw/t.parquet": ""})
    rows = duckdb.sql("SELECT 100000::INTEGER AS n, [16777216::FLOAT] AS floats, 'nan'::FLOAT AS odd")
    rows.write_parquet(str(folder.root / "data/raw/t.parquet"))
    result = folder.cli("query", "--json", "SELECT n * n AS n, floats[0] + 1 AS x FROM raw.t WHERE odd IS NOT NULL")
    assert result.json == [{"n": 10**10, "x": 16777217.0}]
    assert folder.rows("SELECT odd = odd AS same, odd > 0 AS above FROM raw.t") == [(False, False)]


def test_a_range_column_does_not_keep_a_table_from_being_read(folder):
    types = schema(n="INT64", stay={"type": "RANGE", "rangeElementType": {"type": "DATE"}})
    folder.write({"data/raw/t.csv": 'n,stay\n1,"[2025-03-01, 2025-03-04)"\n', "data/raw/t.schema.json": types})
    assert folder.rows(ALL) == [(1, "[2025-03-01, 2025-03-04)")]


def test_a_changed_file_is_read_again_and_a_removed_one_is_gone(folder):
    assert folder.write({"data/raw/t.csv": "n\n1\n"}).rows(ALL) == [(1,)]
    assert folder.write({"data/raw/t.csv": "n\n2\n"}).rows(ALL) == [(2,)]
    assert "are both for raw.t" in refusal(folder.write({"data/shop-prod/raw/t.tsv": "n\tm\n3\ta,b\n"}))
    (folder.root / "data/raw/t.csv").unlink()
    assert folder.rows(ALL) == [(3, "a,b")]
    (folder.root / "data/shop-prod/raw/t.tsv").unlink()
    assert "no table raw.t" in refusal(folder)
