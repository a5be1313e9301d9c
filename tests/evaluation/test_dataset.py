import csv
import json

import pytest

from scheduler.evaluation.ablation import read_steps
from scheduler.evaluation.dataset import Columns, load
from scheduler.evaluation.labels import Labels
from scheduler.judging.questions import ChoiceQuestion, ScoreQuestion, YesNoQuestion
from scheduler.rows import write_rows
from tests.support.daemons import failure

YES_NO, LEVELS = (
    YesNoQuestion(instructions="?"),
    ScoreQuestion(criteria=["Off topic", "near", "on"]),
)
TEAMS = ChoiceQuestion(criteria=dict.fromkeys(["card_lost", "1", "Billing"]))


@pytest.mark.parametrize(
    ("question", "label", "target"),
    [
        *(
            (YES_NO, label, [1, 0])
            for label in (True, "TRUE", "Yes", 1, "1", "1.0", "Spam", "100%")
        ),
        *((YES_NO, label, [0, 1]) for label in (False, "no", 0, "0,0")),
        *((YES_NO, label, [0.25, 0.75]) for label in (0.25, "0,25", "25 %", {"noul": 0.25})),
        *((LEVELS, label, [1, 0, 0]) for label in (0, "0", "0.0", "off  topic")),
        (LEVELS, "[0.2, 0.3, 0.5]", [0.2, 0.3, 0.5]),
        (LEVELS, {"probabilities": {"0": 0.5, "2": 0.5}}, [0.5, 0, 0.5]),
        (ScoreQuestion(criteria=["1", "2", "3"]), 1, [1, 0, 0]),
        (TEAMS, "Card lost", [1, 0, 0]),
        (TEAMS, 1, [0, 1, 0]),
    ],
)
def test_labels_as_people_write_them(question, label, target):
    assert Labels(question, yes=["spam"]).target(label) == pytest.approx(target)


@pytest.mark.parametrize(
    ("question", "label", "told"),
    [
        (YES_NO, "maybe", "--yes"),
        (YES_NO, 2, "unknown"),
        (YES_NO, "nan", "unknown"),
        (LEVELS, 3, "from 0 to 2"),
        (LEVELS, [0.5, 0.5], "3 probabilities"),
        (LEVELS, [], "3 probabilities"),
        (TEAMS, {"tech": 1}, "names 'tech'"),
    ],
)
def test_a_bad_label_says_what_is_expected(question, label, told):
    with pytest.raises(ValueError, match=told):
        Labels(question).target(label)


def test_a_tab_separated_file_with_no_header_and_careless_quotes(tmp_path):
    (path := tmp_path / "rows.tsv").write_text('no\t"Hi, he said\nyes\tWin, now"\nno\t"A ""b"""\n')
    dataset = load(path, "Spam?", Columns(names=["label", "state"]), None)
    assert [one.state for one in dataset.examples] == ['"Hi, he said', 'Win, now"', 'A "b"']
    assert [target[0] for target in dataset.targets] == [0, 1, 0]


def test_rows_carry_their_own_instructions_and_twins_share_a_group(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "State,Question,label\na,One?,1\na,Two?,0\nb,One?,0\n"
    )
    dataset = load(path, None, Columns(), None)
    assert dataset.is_family and dataset.examples[1].asked(dataset.question).instructions == "Two?"
    assert len({one.group for one in dataset.examples}) == 2
    assert not load(path, "Mine?", Columns(), None).is_family


@pytest.mark.parametrize(
    ("text", "columns", "told"),
    [
        ("state,label\na,yes\n\nb,perhaps\n", {}, "line 4: the label 'perhaps' is unknown"),
        ("state,label\na,yes\nb,\n", {}, "line 3: the label is missing"),
        ("state,label\na,yes\n", {"label": "gold"}, "no column 'gold'"),
        ("yes,a\n", {}, "--columns"),
    ],
)
def test_a_bad_file_names_its_line_or_column(tmp_path, text, columns, told):
    (path := tmp_path / "rows.csv").write_text(text)
    assert told in failure(load, path, "Is it?", Columns(**columns), None).message


@pytest.mark.parametrize(
    ("variants", "told"),
    [
        ([{"wording": "a"}, {"layout": "chat", "answer": "read"}], "variant 2: give one of"),
        ([{"wordin": "a"}], "nearest known one is 'wording'"),
        ([{"layout": "other"}], "no layout 'other'"),
        ([{"wording": TEAMS.model_dump()}], "keep its options"),
    ],
)
def test_a_bad_variant_is_named(tmp_path, variants, told):
    (path := tmp_path / "variants.json").write_text(json.dumps(variants))
    assert told in failure(read_steps, path, YES_NO, ["chat"]).message


def test_exported_text_is_never_a_formula(tmp_path):
    write_rows(
        path := tmp_path / "out.csv", [{"state": text, "p": -0.5} for text in ("=1+1", " @a", "b")]
    )
    with path.open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-0.5"], ["' @a", "-0.5"], ["b", "-0.5"]]
