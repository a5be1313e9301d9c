"""Answers a judgment by the routes that the core gives it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from scheduler.core import routing
from scheduler.core.routing import Role, Route
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.holdings import Holding
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import Job, JobKind
from scheduler.daemon.judgments.asked import AskedQuestion
from scheduler.daemon.judgments.judge import JudgeCalls
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.judgments.rounds import run_rounds
from scheduler.daemon.judgments.rules import PromptedModel, RuleFinder
from scheduler.daemon.storage.history import History
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import LEAST_TRUSTED_MASS, ModelAnswer
from scheduler.judging.passing import passes
from scheduler.judging.templates import JudgedState

log = logging.getLogger(__name__)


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

    def __post_init__(self) -> None:
        self._judge = JudgeCalls(self.catalog, self.intake, self.dispatcher.view)

    async def answer(
        self,
        request: JudgmentRequest,
        size_bytes: int,
        kind: JobKind,
        job_id: str,
        holding: Holding | None = None,
    ) -> tuple[Job, Verdicts]:
        questions = len(request.questions)
        with self.intake.job(request.hotseat, questions, size_bytes, kind, job_id, holding) as job:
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
        if route := routing.route_before_reading(request.model, questions.values(), seat):
            model = judge if route.role is Role.JUDGE else first
            try:
                answers = await self._read(job, model, questions, options.partial)
            except HotseatError as error:
                # A judge that went first only to save time may have the shorter context.
                if model is first or error.fault is not Fault.PROMPT_TOO_LONG:
                    raise
                self.intake.drop_tasks(job)
            else:
                if route.reloads_generator:
                    self.dispatcher.load_soon(first.name, job.priority)
                return {
                    name: Verdict(questions[name], one, model, route)
                    for name, one in answers.items()
                }
        # Every question is read before any goes to the judge, so close calls share one load.
        answers = await self._read(job, first, questions, options.partial)
        verdicts = {name: _routed(questions[name], answer) for name, answer in answers.items()}
        doubts = {
            name: (one.asked, one.answer)
            for name, one in verdicts.items()
            if one.route.role is Role.JUDGE
        }
        for name, given in (await self._judge.ask(job, doubts)).items() if doubts else ():
            if isinstance(given, Route):
                verdicts[name] = replace(verdicts[name], route=given)
            else:
                verdicts[name] = replace(verdicts[name], answer=given, model=judge)
        return verdicts

    async def _read(
        self,
        job: Job,
        model: PromptedModel,
        questions: Mapping[str, AskedQuestion],
        may_be_partial: bool,
    ) -> dict[str, ModelAnswer]:
        reads = {name: one.reads(model) for name, one in questions.items()}
        outcomes = await run_rounds(self.intake, job, model.record, reads, not may_be_partial)
        return _answers_in(outcomes)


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
