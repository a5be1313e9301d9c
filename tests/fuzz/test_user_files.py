"""Whatever a user's file holds, it is read or refused with a typed error."""

import json
import math
from contextlib import suppress

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from scheduler.errors import Fault, HotseatError
from scheduler.evaluation import dataset
from scheduler.evaluation.labels import Labels
from scheduler.judging import templates
from scheduler.judging.questions import ChoiceQuestion, ScoreQuestion, YesNoQuestion
from scheduler.rows import read_rows
from scheduler.settings import load_settings
from tests.support.fuzz import altered, damaged, quick, spliced, values

QUESTIONS = [
    YesNoQuestion(instructions="?"),
    ChoiceQuestion(criteria={"a": None, "1": None}),
    ScoreQuestion(criteria=["low", {"a": 1}, "2"]),
]
TABLES = spliced("state", "label", "State", *',\t;|"\n\r {}[]:', '""', "\ufeff", "\x85", "1", "yes")
ROW = {"state": "A post.", "label": {"probabilities": [0.5, 0.5]}, "id": 1, "group": "g"}
SETTINGS = {
    "socket": "s",
    "state_dir": "~/d",
    "listen": "127.0.0.1:1",
    "generator": "g",
    "ollama": {"url": "localhost:2", "wait": "1m"},
    "memory": {"budget": "1GiB", "residency": "one"},
    "limits": {"stall": "2s", "queue": 5},
    "models": {"g": {"source": "m.gguf", "idle_unload": "never", "context": 512, "prompt": "f"}},
    "formats": {"f": {"version": 1, "prompt": "{{ state }}", "labels": ["A", ["B", "b"]]}},
}
TEMPLATES = spliced(
    *("{{ ", " }}", "{% ", " %}", "state", "options", "instructions", "[0]", ".text", "|json"),
    *("|nothing", "|upper", "|reverse", "|replace('0', '7')", "if ", "endif", "(", ")", "1/0", "~"),
    *("{{ state }}", "{% filter replace('0', '7') %}", "{% endfilter %}", "{{ state|json }}"),
    most=8,
)


@pytest.fixture(scope="module")
def path(module_folder):
    return module_folder / "file"


def outcome(fault, read, *arguments):
    try:
        return read(*arguments)
    except HotseatError as error:
        assert error.fault is fault
        return None


def is_distribution(shares, question):
    is_whole = math.isclose(sum(shares), 1) and min(shares) >= 0
    return is_whole and len(shares) == len(question.options())


@quick(400)
@given(st.sampled_from(["", "state,label\n", "state\tlabel\n"]), TABLES, st.booleans())
def test_tables(path, header, text, has_names):
    path.write_text(header + text)
    rows = outcome(Fault.INVALID_REQUEST, read_rows, path, "state", ["state", "x"] * has_names)
    assert rows is None or all(row.content("state") is not None for row in rows)


@quick(200)
@given(altered(ROW).map(lambda row: json.dumps(row).encode()) | damaged(json.dumps(ROW).encode()))
def test_data_sets(path, data):
    path.write_bytes(data)
    if found := outcome(Fault.INVALID_REQUEST, dataset.load, path, "?", dataset.Columns(), None):
        assert all(example.digest() for example in found.examples)
        assert all(is_distribution(target, found.question) for target in found.targets)


@quick(400)
@given(st.sampled_from(QUESTIONS), values | spliced(*'[]{}",:.%-e019a', "inf", "nan", most=8))
def test_labels(question, label):
    with suppress(ValueError):
        assert is_distribution(Labels(question).target(label), question)


@quick(100)
@given(st.sampled_from(QUESTIONS).flatmap(lambda question: altered(question.model_dump())))
def test_questions(given):
    question = outcome(Fault.INVALID_REQUEST, dataset.as_question, given)
    assert question is None or len(question.options()) > 1


def as_toml(settings):
    with suppress(ValueError, TypeError):  # TOML has no null
        return tomlkit.dumps(settings).encode()
    return b""


@quick(400)
@given(altered(SETTINGS).map(as_toml) | damaged(as_toml(SETTINGS)))
def test_settings(path, data):
    path.write_bytes(data)
    settings = outcome(Fault.BAD_SETTINGS, load_settings, path)
    assert settings is None or settings.policy().stall_s > 0


@pytest.mark.parametrize(
    "text",
    [
        'state_dir = "~no-such-user/state"',
        "limits.stall = " + "[" * 5000,
        f'limits.stall = "{"9" * 400}d"',
        'formats.f = {version = 1, prompt = "{{ ' + "(" * 5000 + ' }}"}',
    ],
    ids=["home", "nesting", "duration", "template"],
)
def test_settings_that_trip_a_library(path, text):
    path.write_text(text)
    assert outcome(Fault.BAD_SETTINGS, load_settings, path) is None


@quick(400)
@given(TEMPLATES, st.sampled_from(["A post.", {"text": "A post."}, []]))
def test_templates(source, content):
    try:
        templates.checked(source)
    except ValueError:
        return
    fields = {"instructions": "?", "options": [{"text": "a"}]}
    state = templates.JudgedState(content)
    segments = outcome(Fault.INVALID_REQUEST, templates.render, source, state, fields)
    for segment in segments or ():
        assert segment.text.encode() and not (segment.frame and "A post." in segment.text)


@pytest.mark.parametrize("change", ["replace('0', '7')", "reverse"])
def test_a_template_that_alters_printed_text_is_refused(change):
    source = f"{{% filter {change} %}}{{{{ state }}}}{{% endfilter %}}"
    state = templates.JudgedState("A post.")
    assert outcome(Fault.INVALID_REQUEST, templates.render, source, state, {}) is None
