import math
from array import array

import pytest

from scheduler.engines.work import Head, Hidden, Reading
from scheduler.errors import Fault
from scheduler.judging import passing
from scheduler.judging.answers import ModelAnswer
from scheduler.judging.asking import ask
from scheduler.judging.lessons import Calibration
from scheduler.judging.questions import ChoiceQuestion, ScoreQuestion, YesNoQuestion
from scheduler.judging.ready_formats import FORMATS
from scheduler.judging.templates import JudgedState
from tests.support.daemons import failure


def answer_with(question, respond, format="chat", most_labels=255, head=None):
    asking, asked = ask(JudgedState("text"), question, FORMATS[format], most_labels, head), []
    reads = next(asking)
    try:
        while True:
            asked.append(reads)
            reads = asking.send([respond(read) for read in reads])
    except StopIteration as end:
        return end.value, asked


def reading(*probabilities):
    return Reading(tuple(math.log(p) if p else -math.inf for p in probabilities))


def choice(count):
    return ChoiceQuestion(criteria={f"option{n:03}": None for n in range(count)})


def test_probabilities_are_renormalised_over_the_labels_and_the_mass_is_kept():
    answer, _ = answer_with(YesNoQuestion(instructions="?"), lambda _: reading(0.3, 0.1))
    assert answer.probabilities == pytest.approx((0.75, 0.25))
    assert answer.label_mass == pytest.approx(0.4)


@pytest.mark.parametrize(
    "failed",
    [
        *(Reading((score, -1)) for score in (math.nan, math.inf, -math.inf, 0.5, 1000)),
        reading(0, 0),
        Reading((0, 0)),
        reading(0.5),
        reading(0.2, 0.2, 0.2),
        Reading((-1, math.nan), {1: -5}),
        Reading((-1, -6), {1: math.nan}),
        Reading((-1, -2), hidden=Hidden(1, {1: array("f", [1, math.nan]).tobytes()})),
    ],
)
def test_a_failed_computation_is_an_error_in_a_group_and_in_a_final(failed):
    error = failure(answer_with, YesNoQuestion(instructions="?"), lambda _: failed)
    replies = iter([reading(0.8, 0.2), reading(0.4, 0.6), failed])
    in_final = failure(answer_with, choice(4), lambda _: next(replies), "chat", 2)
    assert error.fault is in_final.fault is Fault.UNTRUSTED_READ


@pytest.mark.parametrize("score", [math.nan, math.inf, -math.inf])
def test_a_heads_scores_may_be_any_finite_numbers(score):
    def answer(*scores):
        return answer_with(choice(2), lambda _: Reading(scores), head=Head(1, 2, b"", (0, 0)))[0]

    assert answer(1000, 1000).probabilities == (0.5, 0.5)
    assert failure(answer, score, 1).fault is Fault.UNTRUSTED_READ


def test_a_calibration_that_overflows_is_an_error():
    steep = Calibration(slope=-1e308, offsets=(0, 0))
    assert failure(steep.apply, (0.001, 0.999)).fault is Fault.UNTRUSTED_READ


@pytest.mark.parametrize(
    ("format", "sizes"), [("jevk5", [16, 16, 15, 15, 15]), ("chat", [16, 15, 16, 15, 15])]
)
def test_jevk5s_groups_are_its_makers_and_other_formats_keep_theirs(format, sizes):
    _, [groups, _] = answer_with(
        choice(77), lambda read: reading(*[0.01] * len(read.labels)), format, most_labels=16
    )
    assert [len(read.labels) for read in groups] == sizes


def test_confidence_and_score_by_known_values():
    assert ModelAnswer(choice(4), (0.7, 0.1, 0.1, 0.1), 1).confidence == pytest.approx(0.6)
    assert ModelAnswer(choice(1), (1.0,), 1).confidence == 1
    score = ModelAnswer(ScoreQuestion(criteria=["a", "b", "c"]), (0.1, 0.2, 0.7), 1)
    assert score.score == pytest.approx(1.6)
    assert score.confidence == pytest.approx(1 - 0.4 / (2 / 3))
    tested = [
        passing.tested_probability("score", score.probabilities, level) for level in (None, 1)
    ]
    assert tested == pytest.approx((0.7, 0.9))


def test_closeness_is_in_log_odds_from_the_threshold_or_the_runner_up():
    low = ModelAnswer(YesNoQuestion(instructions="?"), (0.02, 0.98), 1)
    assert low.margin_log_odds(None, None) == pytest.approx(math.log(49))
    assert low.margin_log_odds(0.01, None) == pytest.approx(math.log(99 / 49))
    tied = ModelAnswer(choice(3), (0.2, 0.5, 0.3), 1)
    assert tied.margin_log_odds(None, None) == pytest.approx(math.log(5 / 3))


@pytest.mark.parametrize("count", [26, 27, 77, 255])
@pytest.mark.parametrize("format", ["chat", "jevk5"])
def test_many_options_go_through_a_knockout_that_finds_the_favourite(count, format):
    def respond(read):
        listed = [n for n in range(count) if f"option{n:03}" in "".join(read.prompt.texts())]
        assert len(listed) == len(read.labels) <= len(FORMATS[format].labels)
        return reading(*(0.7 if n == 20 else 0.005 for n in listed))

    answer, rounds = answer_with(choice(count), respond, format)
    assert answer.likeliest == 20
    assert sum(answer.probabilities) == pytest.approx(1)
    assert len(rounds) == (1 if count <= len(FORMATS[format].labels) else 2)


def test_a_knockouts_weights_by_known_values():
    replies = iter([reading(0.8, 0.2), reading(0.4, 0.6), reading(0.75, 0.25)])
    answer, _ = answer_with(choice(4), lambda _: next(replies), most_labels=2)
    a_finalist = 0.75 * 0.8 + 0.25 * 0.6
    expected = (0.75 * a_finalist, 0.75 * 0.2, 0.25 * 0.4, 0.25 * a_finalist)
    assert answer.probabilities == pytest.approx(expected)


def test_jevk5s_prompt_matches_to_the_byte_and_its_temperature_applies():
    question = YesNoQuestion(instructions='Is "café" here?')
    read = FORMATS["jevk5"].read(JudgedState({"post": "é"}), question, question.options())
    assert "".join(read.prompt.texts()) == (
        "<|im_start|>system\nApply the supplied criterion to the supplied evidence. Choose exactly "
        "one listed option. Respond with only its uppercase letter, with no explanation or "
        'reasoning.<|im_end|>\n<|im_start|>user\n{"evidence": {"post": "é"}, "criterion": '
        '"Is \\"café\\" here?", "options": [{"letter": "A", "description": "true: The proposition '
        'is true."}, {"letter": "B", "description": "false: The proposition is false."}]}'
        "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    answer, _ = answer_with(question, lambda _: reading(0.8, 0.2), "jevk5")
    assert answer.probabilities[0] == pytest.approx(1 / (1 + 0.25 ** (1 / 1.22)))


@pytest.mark.parametrize("format", [FORMATS["chat"], FORMATS["jevk5"]])
def test_a_callers_text_is_never_frame_and_the_state_comes_before_the_question(format):
    question = ChoiceQuestion(instructions="ASKED", criteria={"LABEL": "ABOUT", "other": None})
    [message] = format.read(JudgedState("STATE"), question, question.options()).prompt.messages
    frames = "".join(segment.text for segment in message.segments if segment.frame)
    assert not any(word in frames for word in ("ASKED", "LABEL", "ABOUT", "STATE"))
    boundary = [segment.recurs for segment in message.segments].index(True) + 1
    shared = "".join(segment.text for segment in message.segments[:boundary])
    assert "STATE" in shared and "ASKED" not in shared
