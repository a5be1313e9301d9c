"""Which answers `eval` and `teach` take from an earlier run."""

from scheduler.evaluation.answerer import RowAnswerer
from scheduler.evaluation.dataset import Example
from scheduler.judging.questions import YesNoQuestion
from scheduler.settings import load_settings
from tests.support.daemons import fake, fake_model, journal

QUESTION = YesNoQuestion(type="noul", instructions="Is it?")


def test_no_answer_is_reused_from_other_weights_or_from_a_failure_of_the_judge(folder):
    def is_asked(model, state):
        calls = len(journal(folder, "call"))
        answerer = RowAnswerer(load_settings(daemon.config), fresh=False)
        answerer.read(model, [Example(1, None, state, None, "")], QUESTION, "Title")
        return len(journal(folder, "call")) > calls

    with fake(folder) as daemon:
        assert [is_asked("gen", "A post.") for _ in range(2)] == [True, False]
        fake_model(folder, "gen", replaced=True)
        assert [is_asked("gen", "A post.") for _ in range(2)] == [True, False]
        assert [is_asked("auto", "gen=0.5") for _ in range(2)] == [True, False]
        assert [is_asked("auto", "gen=0.5 judge.mass=0.001") for _ in range(2)] == [True, True]
