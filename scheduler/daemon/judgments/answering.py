"""Answers a judgment: reads the first model, and sends what is in doubt to the judge."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from scheduler.core import events, routing
from scheduler.core.actions import Reason, Why
from scheduler.core.models import ModelState
from scheduler.core.tasks import Task
from scheduler.daemon.clock import now_s
from scheduler.daemon.intake import Desk
from scheduler.daemon.jobs import Job
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.judgments.rounds import run_rounds
from scheduler.daemon.judgments.rules import Reader, Terms, reader, terms_of
from scheduler.daemon.patience import Patience
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import LEAST_TRUSTED_MASS, ModelAnswer
from scheduler.judging.asking import QuestionReads, ask
from scheduler.judging.lessons import ModelFit
from scheduler.judging.templates import JudgedState

log = logging.getLogger(__name__)

# A judge that is still downloading must not hold up a judgment that can do without it.
JUDGE_READY_WITHIN_S = 5
JUDGE_FAULTS = {Fault.DEADLINE: Reason.DEADLINE, Fault.NO_ROOM: Reason.NO_ROOM}


class Route(StrEnum):
    NAMED = "named"
    GENERATOR = "generator"
    JUDGE = "judge"


@dataclass(frozen=True, slots=True)
class Verdict:
    answer: ModelAnswer
    reader: Reader
    terms: Terms
    route: Route
    why: Why
    is_second_best: bool = False

    @property
    def model(self) -> str:
        return self.reader.model

    @property
    def degraded(self) -> bool:
        return self.is_second_best or self.answer.label_mass < self.terms.lesson.least_label_mass

    @property
    def close_call(self) -> bool:
        margin = self.terms.margin_log_odds(self.answer, self.model)
        return margin <= self.terms.lesson.close_log_odds

    @property
    def passed(self) -> bool | None:
        return self.terms.passed(self.answer, self.model)


async def judge(desk: Desk, job: Job, request: JudgmentRequest) -> dict[str, Verdict]:
    """In the order of the questions. Only a `partial` request can lack some."""

    async def attempt() -> dict[str, Verdict]:
        first = reader(desk, await desk.find(request.model), request.hotseat.format)
        await desk.prepare(first.model, job.deadline_at_s)
        return await Hearing(desk, job, request, first).hold()

    verdicts = await Patience(desk, job).through(attempt)
    for verdict in verdicts.values():
        desk.history.routed(job, verdict.model, verdict.route, verdict.why, verdict.degraded)
        if verdict.degraded or verdict.why.numbers:
            log.info("job %s answered by %s: %s", job.id, verdict.model, verdict.why)
    for name, verdict in verdicts.items():
        if verdict.answer.label_mass < LEAST_TRUSTED_MASS:
            raise HotseatError(
                Fault.UNTRUSTED_READ,
                f"For {name!r}, {verdict.model} put only {verdict.answer.label_mass:.2%} of its "
                "probability on the labels. Reword the question, or check the model's `prompt`.",
            )
    return verdicts


class Hearing:
    def __init__(self, desk: Desk, job: Job, request: JudgmentRequest, first: Reader) -> None:
        self._desk, self._job, self._request, self._first = desk, job, request, first
        self._seat = desk.dispatcher.seat
        self._state = JudgedState(request.state)
        self._terms = terms_of(request, first, desk)
        judge = desk.settings.judge
        self._judge = reader(desk, judge) if judge and judge != first.model else None

    async def hold(self) -> dict[str, Verdict]:
        for name in self._terms:
            if objection := self._objection(self._first, name):
                asked = f"{self._first.model} cannot answer {name!r} in {self._first.format_name}"
                raise HotseatError(Fault.UNSUPPORTED, f"{asked}: {objection}.")
        if self._request.model not in routing.AUTO_NAMES:
            return await self._alone(self._first, Route.NAMED, Why(Reason.NAMED))
        if self._desk.settings.generator is None:
            return await self._alone(self._first, Route.JUDGE, Why(Reason.ONLY_MODEL))
        if self._judge and (why := self._judge_goes_first(self._judge)):
            verdicts = await self._alone(self._judge, Route.JUDGE, why)
            if why.reason is not Reason.DEADLINE:
                return verdicts
            self._desk.dispatcher.tell(events.Wanted(self._first.model, self._job.priority))
            return {name: replace(one, is_second_best=True) for name, one in verdicts.items()}
        return await self._routed()

    async def _alone(self, reader: Reader, route: Route, why: Why) -> dict[str, Verdict]:
        answers = (await self._required(reader)).items()
        return {name: Verdict(one, reader, self._terms[name], route, why) for name, one in answers}

    async def _routed(self) -> dict[str, Verdict]:
        """Every question is read before any goes to the judge, so close calls share one load."""
        answers, judge = await self._required(self._first), self._judge
        doubts = {name: self._doubt(name, answer) for name, answer in answers.items()}
        judges = judge.model if judge else None
        wanted = [
            name
            for name, why in doubts.items()
            if why
            and self._terms[name].lesson.asks_judge
            and self._terms[name].has_scale_for(judges)
        ]
        obstacles = await self._obstacles(wanted)
        routes = {
            name: routing.route(
                why,
                self._terms[name].lesson,
                threshold_fits_judge=self._terms[name].has_scale_for(judges),
                obstacle=obstacles.get(name),
            )
            for name, why in doubts.items()
        }
        sent = [name for name, route in routes.items() if isinstance(route, routing.AskJudge)]
        judged = await self._ask(judge, sent, fail_fast=False) if judge and sent else {}

        def settle(name: str, route: routing.Keep | routing.AskJudge) -> Verdict:
            terms, second = self._terms[name], judged.get(name)
            if isinstance(route, routing.AskJudge):
                if (
                    judge
                    and isinstance(second, ModelAnswer)
                    and second.label_mass >= LEAST_TRUSTED_MASS
                ):
                    return Verdict(second, judge, terms, Route.JUDGE, route.why)
                fault = second.fault if isinstance(second, HotseatError) else Fault.UNTRUSTED_READ
                route = routing.Keep(Why(JUDGE_FAULTS.get(fault, Reason.JUDGE_FAILED)), True)
            return Verdict(
                answers[name], self._first, terms, Route.GENERATOR, route.why, route.degraded
            )

        return {name: settle(name, route) for name, route in routes.items()}

    def _judge_goes_first(self, judge: Reader) -> Why | None:
        """Only a resident judge, and only to save the deadline, or a load at no loss."""
        models = self._seat.models
        if judge.model not in models or models[judge.model].state is not ModelState.RESIDENT:
            return None
        for name, terms in self._terms.items():
            if not terms.has_scale_for(judge.model) or self._unfit(judge, name):
                return None
        lessons = [terms.taught for terms in self._terms.values()]
        if models[self._first.model].state is ModelState.ABSENT and all(
            taught and taught.judge_is_no_worse for taught in lessons
        ):
            return Why(Reason.JUDGE_NO_WORSE)
        name = next(iter(self._terms))
        late = self._seat.refusal(self._sketch(self._first, name), now_s())
        if late is None or late.reason is not Reason.DEADLINE:
            return None
        return None if self._seat.refusal(self._sketch(judge, name), now_s()) else late

    async def _obstacles(self, names: list[str]) -> dict[str, Why | None]:
        """For each question, why the judge cannot be had."""
        if self._judge is None or not names:
            return dict.fromkeys(names, Why(Reason.NO_JUDGE))
        try:
            until_s = min(self._job.deadline_at_s, now_s() + JUDGE_READY_WITHIN_S)
            await self._desk.prepare(self._judge.model, until_s)
            unfit = {name: self._unfit(self._judge, name) for name in names}
            fit = [name for name, why in unfit.items() if why is None]
            shared = (
                self._seat.obstacle(self._sketch(self._judge, fit[0]), now_s()) if fit else None
            )
        except HotseatError:
            is_late = now_s() >= self._job.deadline_at_s
            return dict.fromkeys(names, Why(Reason.DEADLINE if is_late else Reason.JUDGE_FAILED))
        return {name: why or shared for name, why in unfit.items()}

    def _unfit(self, judge: Reader, name: str) -> Why | None:
        if self._objection(judge, name):
            return Why(Reason.JUDGE_CANNOT_TAKE)
        if self._terms[name].taught and not self._fitted(judge, name):
            return Why(Reason.STALE_LESSON)
        return None

    def _objection(self, reader: Reader, name: str) -> str | None:
        return reader.format.objection(self._request.questions[name], reader.most_labels)

    async def _required(self, reader: Reader) -> dict[str, ModelAnswer]:
        outcomes = await self._ask(reader, self._terms, fail_fast=not self._request.hotseat.partial)
        answers = {
            name: found for name, found in outcomes.items() if isinstance(found, ModelAnswer)
        }
        for found in outcomes.values():
            if isinstance(found, HotseatError) and not (answers and found.fault is Fault.DEADLINE):
                raise found
        return answers

    async def _ask(
        self, reader: Reader, names: Iterable[str], *, fail_fast: bool
    ) -> dict[str, ModelAnswer | HotseatError]:
        askings = {name: self._asking(reader, name) for name in names}
        return await run_rounds(self._desk, self._job, reader.model, askings, fail_fast=fail_fast)

    def _asking(self, reader: Reader, name: str) -> QuestionReads:
        fitted = self._fitted(reader, name)
        answer = yield from ask(
            self._state,
            self._request.questions[name],
            reader.format,
            reader.most_labels,
            head=fitted.head if fitted else None,
            shows_hidden=self._request.hotseat.hidden,
        )
        return fitted.calibrated(answer) if fitted else answer

    def _fitted(self, reader: Reader, name: str) -> ModelFit | None:
        taught = self._terms[name].taught
        return reader.fitted(taught, self._desk) if taught else None

    def _sketch(self, reader: Reader, name: str) -> Task:
        return self._desk.sketch(self._job, reader.model, next(self._asking(reader, name))[0])

    def _doubt(self, name: str, answer: ModelAnswer) -> Why | None:
        terms = self._terms[name]
        margin = terms.margin_log_odds(answer, self._first.model)
        return routing.doubt(margin, answer.label_mass, terms.lesson)
