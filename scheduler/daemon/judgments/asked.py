"""One question of a job, with all that is needed to put it to a model."""

from dataclasses import dataclass

from scheduler.core.actions import Reason, Why
from scheduler.core.routing import RoutingRule
from scheduler.core.tasks import Task
from scheduler.daemon.intake import make_task
from scheduler.daemon.jobs import Job
from scheduler.daemon.judgments.rules import DecisionRule, PromptedModel
from scheduler.judging.answers import ModelAnswer
from scheduler.judging.asking import QuestionReads, ask
from scheduler.judging.questions import Question
from scheduler.judging.templates import JudgedState


@dataclass(slots=True)
class AskedQuestion:
    """One question of a job, ready to be put to either model."""

    job: Job
    state: JudgedState
    first: PromptedModel
    judge: PromptedModel  # the first model again, where there is no other
    shows_hidden: bool
    question: Question
    decision: DecisionRule
    rule: RoutingRule

    def reads(self, model: PromptedModel) -> QuestionReads:
        fit, labels = model.fit_in(self.decision.lesson), model.record.driver.traits.most_labels
        head = fit.head if fit else None
        answer = yield from ask(
            self.state, self.question, model.format, labels, head, self.shows_hidden
        )
        return fit.calibrated(answer) if fit else answer

    def why_judge_cannot_answer(self) -> Why | None:
        if self.judge.why_cannot_take(self.question):
            return Why(Reason.JUDGE_CANNOT_TAKE)
        is_stale = self.decision.lesson and not self.judge.fit_in(self.decision.lesson)
        return Why(Reason.STALE_LESSON) if is_stale else None

    def task_on(self, model: str) -> Task:
        prompted = self.first if model == self.first.name else self.judge
        read = next(self.reads(prompted))[0]
        return make_task(self.job, prompted.record, read, read.prompt.flat())

    def margin_log_odds(self, answer: ModelAnswer, model: PromptedModel) -> float:
        return answer.margin_log_odds(self.decision.threshold(model.name), self.decision.at_least)
