"""Answers a judgment: reads the first model, and sends what is in doubt to the judge."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice
from typing import cast

from scheduler.core import events, routing
from scheduler.core.actions import Reason, Why
from scheduler.core.models import State as ModelState
from scheduler.core.tasks import Task
from scheduler.daemon.clock import now_s
from scheduler.daemon.desk import Desk
from scheduler.daemon.jobs import Job
from scheduler.daemon.requests import Judgment
from scheduler.daemon.thresholds import thresholds
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import LEAST_TRUSTED_MASS, Answer
from scheduler.judging.asking import Asking, ask
from scheduler.judging.formats import FORMATS, State
from scheduler.judging.reads import Reading

# A judge that is still downloading must not hold up a judgment that can do without it.
JUDGE_READY_WITHIN_S = 5
LESSON = routing.Lesson()
JUDGE_FAULTS = {Fault.DEADLINE: Reason.DEADLINE, Fault.NO_ROOM: Reason.NO_ROOM}


class Route(StrEnum):
    NAMED = "named"
    GENERATOR = "generator"
    JUDGE = "judge"


@dataclass(frozen=True, slots=True)
class Verdict:
    answer: Answer
    model: str
    route: Route
    why: Why
    degraded: bool
    close_call: bool
    passed: bool | None


async def judge(desk: Desk, job: Job, request: Judgment) -> dict[str, Verdict]:
    """In the order of the questions. Only a `partial` request can lack some."""
    verdicts = await Hearing(desk, job, request).hold()
    for verdict in verdicts.values():
        desk.history.routed(job, verdict.model, verdict.route, verdict.why, verdict.degraded)
    for name, verdict in verdicts.items():
        if verdict.answer.label_mass < LEAST_TRUSTED_MASS:
            raise HotseatError(
                Fault.UNTRUSTED_READ,
                f"For {name!r}, {verdict.model} put only {verdict.answer.label_mass:.2%} of its "
                "probability on the labels. Reword the question, or check the model's `prompt`.",
            )
    return verdicts


class Hearing:
    def __init__(self, desk: Desk, job: Job, request: Judgment) -> None:
        self._desk, self._job, self._request = desk, job, request
        self._seat = desk.dispatcher.seat
        self._state = State(request.state)
        self._first = desk.resolve(request.model)
        self._thresholds = thresholds(request, self._first, desk.settings)
        judge = desk.settings.judge
        self._judge = None if judge == self._first else judge
        self._threshold_fits_judge = self._thresholds is None or judge in self._thresholds

    async def hold(self) -> dict[str, Verdict]:
        await self._desk.prepare(self._first, self._job.deadline_at_s)
        if self._request.model not in routing.AUTO_NAMES:
            return await self._alone(self._first, Route.NAMED, Why(Reason.NAMED))
        if self._desk.settings.generator is None:
            return await self._alone(self._first, Route.JUDGE, Why(Reason.ONLY_MODEL))
        if self._judge and (late := self._only_judge_is_in_time(self._judge)):
            verdicts = await self._alone(self._judge, Route.JUDGE, late)
            self._desk.dispatcher.tell(events.Wanted(self._first, self._job.priority))
            return {name: replace(verdict, degraded=True) for name, verdict in verdicts.items()}
        return await self._routed()

    async def _alone(self, model: str, route: Route, why: Why) -> dict[str, Verdict]:
        answers = await self._required(model)
        return {name: self._verdict(answer, model, route, why) for name, answer in answers.items()}

    async def _routed(self) -> dict[str, Verdict]:
        """Every question is read before any goes to the judge, so close calls share one load."""
        answers = await self._required(self._first)
        doubts = {name: self._doubt(answer, self._first) for name, answer in answers.items()}
        doubted = [name for name, why in doubts.items() if why]
        obstacle = None
        if doubted and self._threshold_fits_judge:
            obstacle = await self._obstacle(doubted[0])
        routes = {
            name: routing.route(
                why, threshold_fits_judge=self._threshold_fits_judge, obstacle=obstacle
            )
            for name, why in doubts.items()
        }
        sent = [name for name, route in routes.items() if isinstance(route, routing.AskJudge)]
        judged = await self._ask(self._judge, sent, fail_fast=False) if self._judge else {}

        def settle(name: str, route: routing.Keep | routing.AskJudge) -> Verdict:
            if isinstance(route, routing.AskJudge):
                second = judged[name]
                if isinstance(second, Answer) and second.label_mass >= LEAST_TRUSTED_MASS:
                    return self._verdict(second, cast(str, self._judge), Route.JUDGE, route.why)
                reason = (
                    JUDGE_FAULTS.get(second.fault) if isinstance(second, HotseatError) else None
                )
                route = routing.Keep(Why(reason or Reason.JUDGE_FAILED), degraded=True)
            verdict = self._verdict(answers[name], self._first, Route.GENERATOR, route.why)
            return replace(verdict, degraded=route.degraded)

        return {name: settle(name, route) for name, route in routes.items()}

    def _only_judge_is_in_time(self, judge: str) -> Why | None:
        known = self._seat.models.get(judge)
        if not known or known.state is not ModelState.RESIDENT or not self._threshold_fits_judge:
            return None
        name = next(iter(self._request.questions))
        late = self._seat.refusal(self._sketch(self._first, name), now_s())
        if late is None or late.reason is not Reason.DEADLINE:
            return None
        return None if self._seat.refusal(self._sketch(judge, name), now_s()) else late

    async def _obstacle(self, name: str) -> Why | None:
        if self._judge is None:
            return Why(Reason.NO_JUDGE)
        try:
            until_s = min(self._job.deadline_at_s, now_s() + JUDGE_READY_WITHIN_S)
            await self._desk.prepare(self._judge, until_s)
        except HotseatError:
            return Why(
                Reason.DEADLINE if now_s() >= self._job.deadline_at_s else Reason.JUDGE_FAILED
            )
        return self._seat.obstacle(self._sketch(self._judge, name), now_s())

    async def _required(self, model: str) -> dict[str, Answer]:
        partial = self._request.hotseat.partial
        outcomes = await self._ask(model, self._request.questions, fail_fast=not partial)
        answers = {name: found for name, found in outcomes.items() if isinstance(found, Answer)}
        for found in outcomes.values():
            if isinstance(found, HotseatError) and not (answers and found.fault is Fault.DEADLINE):
                raise found
        return answers

    async def _ask(
        self, model: str, names: Iterable[str], *, fail_fast: bool
    ) -> dict[str, Answer | HotseatError]:
        """Runs the questions side by side, a round of reads at a time."""
        askings = {name: self._asking(model, name) for name in names}
        rounds = {name: next(asking) for name, asking in askings.items()}
        outcomes: dict[str, Answer | HotseatError] = {}
        while rounds:
            try:
                reads = [read for reads in rounds.values() for read in reads]
                results = self._desk.submit(self._job, model, reads)
            except HotseatError as error:
                outcomes |= dict.fromkeys(rounds, error)
                break
            await asyncio.gather(*results, return_exceptions=not fail_fast)
            in_order = iter(results)
            for name, asked in list(rounds.items()):
                own = list(islice(in_order, len(asked)))
                del rounds[name]
                try:
                    rounds[name] = askings[name].send([cast(Reading, r.result()) for r in own])
                except StopIteration as end:
                    outcomes[name] = end.value
                except HotseatError as error:
                    outcomes[name] = error
        for outcome in outcomes.values():
            if fail_fast and isinstance(outcome, HotseatError):
                raise outcome
        return {name: outcomes[name] for name in askings}

    def _asking(self, model: str, name: str) -> Asking:
        format = FORMATS[self._desk.settings.models[model].prompt]
        most_labels = self._desk.engines[model].traits.most_labels
        return ask(self._state, self._request.questions[name], format, most_labels)

    def _sketch(self, model: str, name: str) -> Task:
        return self._desk.sketch(self._job, model, next(self._asking(model, name))[0])

    def _margin(self, answer: Answer, model: str) -> float:
        threshold = self._thresholds[model] if self._thresholds else None
        return answer.margin_log_odds(threshold, LESSON.threshold, self._request.hotseat.at_least)

    def _doubt(self, answer: Answer, model: str) -> Why | None:
        return routing.doubt(self._margin(answer, model), answer.label_mass, LESSON)

    def _verdict(self, answer: Answer, model: str, route: Route, why: Why) -> Verdict:
        passed = None
        if self._thresholds:
            passed = answer.tested(self._request.hotseat.at_least) >= self._thresholds[model]
        return Verdict(
            answer,
            model,
            route,
            why,
            degraded=answer.label_mass < LESSON.least_label_mass,
            close_call=self._margin(answer, model) <= LESSON.close_log_odds,
            passed=passed,
        )
