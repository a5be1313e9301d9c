"""Answers a judgment by the routes that the core gives it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from scheduler.core import routing
from scheduler.core.actions import Reason, Why
from scheduler.core.routing import Role, Route, RoutingRule
from scheduler.core.tasks import Task
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.intake import Intake, make_task
from scheduler.daemon.jobs import Job, JobKind
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.judgments.rounds import run_rounds
from scheduler.daemon.judgments.rules import DecisionRule, PromptedModel, RuleFinder
from scheduler.daemon.storage.history import History
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import LEAST_TRUSTED_MASS, ModelAnswer
from scheduler.judging.asking import QuestionReads, ask
from scheduler.judging.passing import passes
from scheduler.judging.questions import Question
from scheduler.judging.templates import JudgedState

log = logging.getLogger(__name__)

# A judge that is still downloading must not hold up a judgment that can do without it.
JUDGE_READY_WITHIN_S = 5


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


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer that stands for one question, who gave it, and why."""

    asked: AskedQuestion
    answer: ModelAnswer
    model: PromptedModel
    route: Route

    @property
    def degraded(self) -> bool:
        has_low_mass = self.answer.label_mass < self.asked.rule.least_label_mass
        return self.route.is_second_best or has_low_mass

    @property
    def close_call(self) -> bool:
        return self.asked.margin_log_odds(self.answer, self.model) <= self.asked.rule.close_log_odds

    @property
    def threshold(self) -> float | None:
        return self.asked.decision.threshold(self.model.name)

    @property
    def passes(self) -> bool:
        kind, at_least = self.asked.question.type, self.asked.decision.at_least
        return passes(kind, self.answer.probabilities, at_least, self.threshold)


Verdicts = dict[str, Verdict]


@dataclass
class Judgments:
    """Takes a judgment from its request to a verdict for each question."""

    catalog: ModelCatalog
    rules: RuleFinder
    intake: Intake
    dispatcher: Dispatcher
    history: History
    on_answered: Callable[[JudgmentRequest, int, Verdicts], None] = lambda *_: None

    async def answer(
        self, request: JudgmentRequest, size_bytes: int, kind: JobKind, job_id: str
    ) -> tuple[Job, Verdicts]:
        questions = len(request.questions)
        with self.intake.job(request.hotseat, questions, size_bytes, kind, job_id) as job:
            verdicts = await self.answer_in(job, request)
        self.on_answered(request, size_bytes, verdicts)
        return job, verdicts

    async def answer_in(self, job: Job, request: JudgmentRequest) -> Verdicts:
        """In the order of the questions. Only a `partial` request can lack some."""
        attempt = partial(self._attempt, job, request)
        verdicts = await self.intake.retry_while_engine_away(job, attempt)
        for verdict in verdicts.values():
            model, role, why = verdict.model.name, verdict.route.role, verdict.route.why
            facts = {"route": role, "degraded": verdict.degraded, **why.numbers}
            self.history.event("routed", job.id, model, why.reason, **facts)
            if verdict.degraded or why.numbers:
                log.info("job %s answered by %s: %s", job.id, model, why)
        for name, verdict in verdicts.items():
            if (mass := verdict.answer.label_mass) < LEAST_TRUSTED_MASS:
                raise HotseatError(
                    Fault.UNTRUSTED_READ,
                    f"For {name!r}, {verdict.model.name} put only {mass:.2%} of its probability on "
                    "the labels. Reword the question, or check the model's `prompt`.",
                )
        return verdicts

    async def _attempt(self, job: Job, request: JudgmentRequest) -> Verdicts:
        seat, options = self.dispatcher.view, request.hotseat
        judge = first = await self.rules.first_model(request)
        first.record.driver.expect_reads()
        await self.catalog.prepare(first.record, job.deadline_at_s)
        if seat.policy.judge and seat.policy.judge != first.name:
            judge = self.rules.prompted(self.catalog.records[seat.policy.judge])
        asked = partial(
            AskedQuestion, job, JudgedState(request.state), first, judge, options.hidden
        )
        questions = {
            name: asked(request.questions[name], decision, decision.routing_rule(seat.policy.judge))
            for name, decision in self.rules.rules(request, first).items()
        }
        route = routing.route_before_reading(request.model, questions.values(), seat)
        model = judge if route and route.role is Role.JUDGE else first
        reads = {name: one.reads(model) for name, one in questions.items()}
        submit = partial(self.intake.submit, job, model.record)
        answers = _answers_in(await run_rounds(submit, reads, fail_fast=not options.partial))
        if route and route.reloads_generator:
            self.dispatcher.load_soon(first.name, job.priority)
        if route:
            return {
                name: Verdict(questions[name], one, model, route) for name, one in answers.items()
            }
        # Every question is read before any goes to the judge, so close calls share one load.
        verdicts = {name: _routed(questions[name], answer) for name, answer in answers.items()}
        doubted = {name: one for name, one in verdicts.items() if one.route.role is Role.JUDGE}
        return verdicts | await self._ask_judge(job, judge, doubted) if doubted else verdicts

    async def _ask_judge(self, job: Job, judge: PromptedModel, reads: Verdicts) -> Verdicts:
        """Where the judge gives no answer, the generator's read stands."""
        questions = {name: read.asked for name, read in reads.items()}
        try:
            if self.dispatcher.view.policy.judge:
                until_s = min(job.deadline_at_s, now_s() + JUDGE_READY_WITHIN_S)
                await self.catalog.prepare(judge.record, until_s)
            kept = routing.routes_kept_from_judge(questions, self.dispatcher.view)
        except HotseatError:
            fault = Fault.DEADLINE if now_s() >= job.deadline_at_s else Fault.BAD_MODEL_FILE
            kept = dict.fromkeys(reads, routing.route_after_judge_failed(fault))
        sent = {name: one.reads(judge) for name, one in questions.items() if name not in kept}
        submit, verdicts = partial(self.intake.submit, job, judge.record), {}
        for name, outcome in (await run_rounds(submit, sent, fail_fast=False)).items():
            if isinstance(outcome, HotseatError):
                kept[name] = routing.route_after_judge_failed(outcome.fault)
            elif outcome.label_mass < LEAST_TRUSTED_MASS:
                kept[name] = routing.route_after_judge_failed(Fault.UNTRUSTED_READ)
            else:
                verdicts[name] = replace(reads[name], answer=outcome, model=judge)
        return verdicts | {name: replace(reads[name], route=route) for name, route in kept.items()}


def _routed(asked: AskedQuestion, read: ModelAnswer) -> Verdict:
    margin = asked.margin_log_odds(read, asked.first)
    return Verdict(
        asked, read, asked.first, routing.route_read(margin, read.label_mass, asked.rule)
    )


def _answers_in(outcomes: Mapping[str, ModelAnswer | HotseatError]) -> dict[str, ModelAnswer]:
    """Questions may be left out only for the deadline, and only if some were answered."""
    answers = {name: one for name, one in outcomes.items() if isinstance(one, ModelAnswer)}
    for one in outcomes.values():
        if isinstance(one, HotseatError) and not (answers and one.fault is Fault.DEADLINE):
            raise one
    return answers
