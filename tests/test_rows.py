import pytest

from scheduler.rows import read_rows
from tests.support.daemons import failure

STATES = ["Plain text", 'Commas, "quotes"; and\na second line', "Café"]


def rows_of(tmp_path, text, name="rows.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_rows(tmp_path / name, "state")


def table(separator):
    text = 'id|state\n1|Plain text\n2|"Commas, ""quotes""; and\na second line"\n3|Café\n'
    return text.replace("|", separator)


@pytest.mark.parametrize(
    "text",
    [
        table(","),
        table(";"),
        table("\t"),
        table(", "),
        "\ufeff" + table(",").replace("\n", "\r\n"),
        table(",").replace("id,state", "ID, State "),
        "Posts to check,\n\n" + table(",") + ",\n\n",
        "sep=;\n" + table(";"),
        table(",").replace("3,", "id,state\n3,"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert [row.values["state"] for row in rows_of(tmp_path, text)] == STATES


def test_one_column_needs_no_quotes_and_lines_are_counted(tmp_path):
    rows = rows_of(tmp_path, "state\nOne, two; three\n\nFour\n")
    assert [(row.line, row.values["state"]) for row in rows] == [
        (2, "One, two; three"),
        (4, "Four"),
    ]


def test_json_lines_keep_their_types_and_unicode_separators(tmp_path):
    rows = rows_of(tmp_path, '{"State": {"a": 1}}\r\n\r\n{"state": "a\u2028b"}', "rows.jsonl")
    assert [row.values["state"] for row in rows] == [{"a": 1}, "a\u2028b"]


def test_an_indented_json_array_with_stray_spaces_and_split_accents(tmp_path):
    text = '[\n  {\n    "state": " one "\n  },\n  {"state": "cafe\u0301"}\n]'
    rows = rows_of(tmp_path, text, "rows.json")
    assert [(row.line, row.values["state"]) for row in rows] == [(2, "one"), (5, "café")]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("id,text\n1,a\n", "no header names a column 'state'"),
        ("id,state\n1,a\n2,b,c\n", "line 3 has 3 cells"),
        ("id,state\n1,a\n2,\n", "line 3 has no 'state'"),
        ('id,state\n1,"open\n2,b\n', "line 2 has a stray quote"),
        ("state,State\na,b\n", "twice"),
        ("id,state\n", "no rows"),
        ('{"state": "a"}\n{"state": \n', "line 2 is not a JSON object"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(tmp_path, text, told):
    assert told in failure(rows_of, tmp_path, text).message


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    assert "not UTF-8" in failure(rows_of, tmp_path, table(","), "rows.csv", encoding).message
