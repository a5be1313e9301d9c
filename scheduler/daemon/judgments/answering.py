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
    question: Question
    decision: DecisionRule
    rule: RoutingRule
    first: PromptedModel
    judge: PromptedModel  # the first model again, where there is no other
    shows_hidden: bool

    def reads(self, model: PromptedModel) -> QuestionReads:
        fit, labels = model.fit_in(self.decision.lesson), model.record.driver.traits.most_labels
        head = fit.head if fit else None
        answer = yield from ask(
            self.state,
            self.question,
            model.format,
            labels,
            head=head,
            shows_hidden=self.shows_hidden,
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
        return (
            self.route.is_second_best or self.answer.label_mass < self.asked.rule.least_label_mass
        )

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


class Judgments:
    """Takes a judgment from its request to a verdict for each question."""

    def __init__(
        self,
        catalog: ModelCatalog,
        rules: RuleFinder,
        intake: Intake,
        dispatcher: Dispatcher,
        history: History,
    ) -> None:
        self._catalog, self._rules, self._intake = catalog, rules, intake
        self._dispatcher, self._seat, self._history = dispatcher, dispatcher.view, history
        self.on_answered: Callable[[JudgmentRequest, int, Verdicts], None] = lambda *_: None

    async def answer(
        self,
        request: JudgmentRequest,
        size_bytes: int,
        kind: JobKind = JobKind.LIVE,
        job_id: str | None = None,
    ) -> tuple[Job, Verdicts]:
        with self._intake.job(
            request.hotseat, len(request.questions), size_bytes, kind, job_id
        ) as job:
            verdicts = await self.answer_in(job, request)
        self.on_answered(request, size_bytes, verdicts)
        return job, verdicts

    async def answer_in(self, job: Job, request: JudgmentRequest) -> Verdicts:
        """In the order of the questions. Only a `partial` request can lack some."""
        verdicts = await self._intake.retry_while_engine_away(
            job, lambda: self._attempt(job, request)
        )
        for verdict in verdicts.values():
            model, role, why = verdict.model.name, verdict.route.role, verdict.route.why
            facts = {"route": role, "degraded": verdict.degraded, **why.numbers}
            self._history.event("routed", job.id, model, why.reason, **facts)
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
        judge = first = await self._rules.first_model(request)
        await self._catalog.prepare(first.record, job.deadline_at_s)
        if (judge_name := self._seat.policy.judge) and judge_name != first.name:
            judge = self._rules.prompted(self._catalog.records[judge_name])
        state, hidden, questions = JudgedState(request.state), request.hotseat.hidden, {}
        for name, decision in self._rules.rules(request, first).items():
            question, rule = request.questions[name], decision.routing_rule(judge_name)
            if why := first.why_cannot_take(question):
                message = f"{first.name} cannot answer {name!r} in {first.format_name}: {why}."
                raise HotseatError(Fault.UNSUPPORTED, message)
            questions[name] = AskedQuestion(
                job, state, question, decision, rule, first, judge, hidden
            )

        route = routing.route_before_reading(request.model, questions.values(), self._seat)
        model = judge if route and route.role is Role.JUDGE else first
        outcomes = await self._ask(job, model, questions, fail_fast=not request.hotseat.partial)
        answers = _answers_in(outcomes)
        if route and route.reloads_generator:
            self._dispatcher.load_soon(first.name, job.priority)
        verdicts = {
            name: Verdict(
                questions[name], answer, model, route or _route_read(questions[name], answer)
            )
            for name, answer in answers.items()
        }
        doubted = {name: one for name, one in verdicts.items() if one.route.role is Role.JUDGE}
        # Every question is read before any goes to the judge, so close calls share one load.
        return (
            verdicts
            if route or not doubted
            else verdicts | await self._ask_judge(job, judge, doubted)
        )

    async def _ask_judge(self, job: Job, judge: PromptedModel, reads: Verdicts) -> Verdicts:
        """Where the judge gives no answer, the generator's read stands."""
        questions = {name: read.asked for name, read in reads.items()}
        try:
            if self._seat.policy.judge:
                until_s = min(job.deadline_at_s, now_s() + JUDGE_READY_WITHIN_S)
                await self._catalog.prepare(judge.record, until_s)
            kept = routing.routes_kept_from_judge(questions, self._seat)
        except HotseatError:
            fault = Fault.DEADLINE if now_s() >= job.deadline_at_s else Fault.BAD_MODEL_FILE
            kept = dict.fromkeys(reads, routing.route_after_judge_failed(fault))
        sent = {name: one for name, one in questions.items() if name not in kept}
        verdicts = {}
        for name, outcome in (await self._ask(job, judge, sent, fail_fast=False)).items():
            if isinstance(outcome, HotseatError):
                kept[name] = routing.route_after_judge_failed(outcome.fault)
            elif outcome.label_mass < LEAST_TRUSTED_MASS:
                kept[name] = routing.route_after_judge_failed(Fault.UNTRUSTED_READ)
            else:
                verdicts[name] = replace(reads[name], answer=outcome, model=judge)
        return verdicts | {name: replace(reads[name], route=route) for name, route in kept.items()}

    async def _ask(
        self,
        job: Job,
        model: PromptedModel,
        questions: Mapping[str, AskedQuestion],
        fail_fast: bool,
    ) -> dict[str, ModelAnswer | HotseatError]:
        reads = {name: one.reads(model) for name, one in questions.items()}
        return await run_rounds(partial(self._intake.submit, job, model.record), reads, fail_fast)


def _route_read(asked: AskedQuestion, answer: ModelAnswer) -> Route:
    return routing.route_read(
        asked.margin_log_odds(answer, asked.first), answer.label_mass, asked.rule
    )


def _answers_in(outcomes: Mapping[str, ModelAnswer | HotseatError]) -> dict[str, ModelAnswer]:
    """Questions may be left out only for the deadline, and only if some were answered."""
    answers = {name: one for name, one in outcomes.items() if isinstance(one, ModelAnswer)}
    for one in outcomes.values():
        if isinstance(one, HotseatError) and not (answers and one.fault is Fault.DEADLINE):
            raise one
    return answers
