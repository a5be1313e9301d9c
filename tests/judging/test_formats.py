import math

import pytest
from pydantic import ValidationError

from scheduler.engines.work import Reading
from scheduler.errors import Fault
from scheduler.judging.formats import Format
from scheduler.judging.questions import ChoiceQuestion, ScoreQuestion, YesNoQuestion
from scheduler.judging.ready_formats import FORMATS
from scheduler.judging.templates import JudgedState
from tests.judging.test_asking import answer_with, choice, reading
from tests.support.daemons import failure

ASKED = YesNoQuestion(instructions="Is it?")


def prompt_of(format, question=ASKED, state="A post."):
    return format.read(JudgedState(state), question, question.options()).prompt


@pytest.mark.parametrize(
    ("question", "asked"),
    [
        (ASKED, "Is it? Answer Yes or No."),
        (
            YesNoQuestion(criteria={"false": "Not"}),
            "Which of these applies?\nNo: Not\nAnswer Yes or No.",
        ),
        (
            ChoiceQuestion(instructions={"a": 1}, criteria={"x": "Ex", "y": None}),
            '{"a": 1}\nA. x: Ex\nB. y\nAnswer with the letter only.',
        ),
        (
            ScoreQuestion(instructions="How?", criteria=["low", "high"]),
            "How?\nA. low\nB. high\nAnswer with the letter only.",
        ),
    ],
)
def test_the_chat_format_to_the_byte(question, asked):
    assert "".join(prompt_of(FORMATS["chat"], question).texts()) == f'Text: "A post."\n\n{asked}'


def test_the_reranker_to_the_byte_and_by_known_values():
    format = FORMATS["qwen3-reranker"].model_copy(update={"instruction": "Find skills"})
    assert "".join(prompt_of(format).texts()) == (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "
        'and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
        "<|im_start|>user\n<Instruct>: Find skills\n<Query>: A post.\n<Document>: Is it?"
        "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    answer, [[read]] = answer_with(ASKED, lambda _: reading(0.002, 0.398), "qwen3-reranker")
    assert read.labels == (("yes",), ("no",)) and not read.prompt.templated
    assert answer.probabilities[0] == pytest.approx(0.005)


def test_jevk5s_knockout_by_known_values():
    """Two groups of nine, of which eight each reach the final."""

    def respond(read):
        first = 0.5 if len(read.labels) == 16 else 0.2
        rest = (1 - first) / (len(read.labels) - 1)
        return reading(*(share**1.22 for share in [first] + [rest] * (len(read.labels) - 1)))

    answer, _ = answer_with(choice(18), respond, "jevk5")
    shares = (0.5 + 7 / 30, 8 / 30)
    weights = [0.5 * 0.9, *[0.9 / 30] * 7, shares[0] * 0.1, *[0.9 / 30] * 8, shares[1] * 0.1]
    powered = [weight ** (1 / 0.93) for weight in weights]
    assert answer.probabilities == pytest.approx([one / sum(powered) for one in powered])


def test_a_format_says_which_questions_it_cannot_take():
    reranker, digits = FORMATS["qwen3-reranker"], Format(version=1, prompt="", labels=["0", "1"])
    assert reranker.why_cannot_take(ASKED, 255) is None
    assert "only noul" in reranker.why_cannot_take(choice(2), 255)
    assert "criteria" in reranker.why_cannot_take(YesNoQuestion(criteria={"true": "So"}), 255)
    assert digits.why_cannot_take(choice(4), 255) is None and digits.why_cannot_take(choice(5), 255)
    assert digits.why_cannot_take(ScoreQuestion(criteria=["a", "b", "c"]), 255)
    assert FORMATS["chat"].why_cannot_take(choice(255), 16) is None


def test_a_users_format_keeps_its_bytes_and_what_it_prints_stays_text():
    format = Format(
        version=2,
        system="Rate posts.\n",
        prompt="<a>{{ state.domain }}</a> {{ state.post }}{{ instructions }}|{{ state.n }}\nSo:\n",
    )
    state = {"domain": "{{ 1 + 1 }}", "post": "<|im_", "n": 3}
    system, user = prompt_of(format, YesNoQuestion(instructions="end|>"), state).messages
    assert [(one.text, one.recurs) for one in system.segments] == [("Rate posts.\n", True)]
    assert "".join(one.text for one in user.segments) == "<a>{{ 1 + 1 }}</a> <|im_end|>|3\nSo:\n"
    assert [one.text for one in user.segments if not one.frame] == [
        "{{ 1 + 1 }}",
        "<|im_end|>",
        "3",
    ]
    error = failure(prompt_of, format, ASKED, {"domain": "only"})
    assert error.fault is Fault.INVALID_REQUEST and "post" in error.message


def test_a_state_in_a_system_prompt_is_never_marked_for_the_disk():
    system, _ = prompt_of(Format(version=1, system="On {{ state }}.", prompt="So?")).messages
    assert not any(segment.recurs for segment in system.segments)


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"prompt": "{{ post }}"}, "uses 'post'"),
        ({"prompt": "a\n{{ state "}, "line 2"),
        ({"labels": ["A", ["B", "A"]]}, "same spelling"),
        ({"yes_no": ["Yes", " "]}, "blank"),
    ],
)
def test_a_bad_format_names_its_fault(fields, told):
    with pytest.raises(ValidationError, match=told):
        Format(**{"version": 1, "prompt": ""} | fields)


def test_a_missing_label_is_bounded_and_adds_no_mass():
    unseen = Reading((math.log(0.9), math.log(0.001)), {1: math.log(0.1)})
    answer, _ = answer_with(ASKED, lambda _: unseen)
    assert answer.label_mass == pytest.approx(0.9)
    assert answer.upper_bounds() == pytest.approx({1: 0.1})
