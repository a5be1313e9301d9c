"""In idle time, has the judge read a sample of the generator's free reads again."""

import asyncio
import random
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean

from scheduler.aliases import Json
from scheduler.core import events
from scheduler.core.models import ModelState
from scheduler.core.tasks import Priority
from scheduler.daemon.clock import now_s
from scheduler.daemon.intake import Desk
from scheduler.daemon.judgments.answering import Route, Verdict, judge
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.judgments.rules import UNTAUGHT
from scheduler.errors import HotseatError
from scheduler.judging.questions import ChoiceQuestion
from scheduler.units import MIB

MOST_WAITING = 200
LARGEST_REQUEST_BYTES = MIB // 8
KEPT_FOR_S = 24 * 3600
MOST_RESULTS = 1000
LATEST_RESULTS = 50


@dataclass(frozen=True, slots=True)
class AuditSample:
    """Kept in memory only."""

    request: JudgmentRequest
    outcome: int
    at_s: float


def _outcome(verdict: Verdict) -> int:
    answer, passed = verdict.answer, verdict.passed
    if isinstance(answer.question, ChoiceQuestion):
        return answer.likeliest
    return answer.tested(verdict.terms.at_least) >= UNTAUGHT.threshold if passed is None else passed


class Auditor:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._seat, self._settings = desk, desk.dispatcher.seat, desk.settings.audits
        self._waiting: deque[AuditSample] = deque(maxlen=MOST_WAITING)
        self._agreed: deque[bool] = deque(maxlen=MOST_RESULTS)
        self._auditing: asyncio.Task[None] | None = None
        self._busy_at_s = now_s()
        self._held_by: str | None = None
        self._loaded_the_judge = False
        desk.on_job = self._make_way

    def offer(
        self, request: JudgmentRequest, size_bytes: int, verdicts: Mapping[str, Verdict]
    ) -> None:
        if not self._settings.enabled or size_bytes > LARGEST_REQUEST_BYTES:
            return
        judges = self._desk.settings.judge
        for name, verdict in verdicts.items():
            is_free = verdict.route is Route.GENERATOR
            if not is_free or random.random() >= self._settings.share:
                continue
            # A threshold for the generator alone says nothing of the judge's scale.
            has_scale = verdict.terms.has_scale_for(judges)
            options = request.hotseat.model_copy(
                update={"priority": Priority.BACKGROUND, "deadline_s": None, "format": None}
                | ({} if has_scale else {"threshold": None, "lesson": False})
            )
            questions = {name: request.questions[name]}
            again = request.model_copy(
                update={"model": judges, "questions": questions, "hotseat": options}
            )
            self._waiting.append(AuditSample(again, _outcome(verdict), now_s()))

    async def begin_if_idle(self) -> None:
        while self._waiting and now_s() - self._waiting[0].at_s > KEPT_FOR_S:
            self._waiting.popleft()
        if self._auditing and not self._auditing.done():
            return
        if self._desk.jobs:
            self._busy_at_s = now_s()
        self._held_by = self._obstacle() if self._waiting else None
        if self._waiting and self._held_by is None:
            self._auditing = asyncio.create_task(self._audit())

    def status(self) -> Json | None:
        if not self._settings.enabled:
            return None
        agreed = list(self._agreed)
        earlier, latest = agreed[:-LATEST_RESULTS], agreed[-LATEST_RESULTS:]
        return {
            "audited": len(agreed),
            "waiting": len(self._waiting),
            "held_by": self._held_by,
            "agreement": mean(agreed) if agreed else None,
            "drift": mean(latest) - mean(earlier) if len(earlier) >= LATEST_RESULTS else None,
        }

    def _obstacle(self) -> str | None:
        idle_s, residency = now_s() - self._busy_at_s, self._seat.residency
        model = self._seat.models.get(self._desk.settings.judge or "")
        if idle_s < self._settings.idle or residency.changing:
            return "other work"
        if model is None or not residency.gauge.is_calm:
            return "the judge not being ready" if model is None else "memory pressure"
        displaces = self._seat.generator_displaced or residency.eviction(model, now_s())
        if displaces and idle_s < self._settings.displace_after:
            return "the generator, which the judge would displace"
        return None

    async def _audit(self) -> None:
        desk = self._desk
        self._loaded_the_judge = (
            self._seat.models[desk.settings.judge or ""].state is ModelState.ABSENT
        )
        while self._waiting:
            request = (sampled := self._waiting[0]).request
            with (
                suppress(HotseatError),
                desk.job(request.hotseat, questions=1, size_bytes=0, is_audit=True) as job,
            ):
                [verdict] = (await judge(desk, job, request)).values()
                self._agreed.append(_outcome(verdict) == sampled.outcome)
                desk.history.event("audited", job.id, verdict.model, agreed=self._agreed[-1])
            self._waiting.popleft()
        self._send_judge_away()

    def _make_way(self) -> None:
        """Called before any other job queues its work."""
        self._busy_at_s = now_s()
        if self._auditing and self._auditing.cancel():
            for job in [job for job in self._desk.jobs if job.is_audit]:
                self._desk.drop_open(job)
            self._send_judge_away()

    def _send_judge_away(self) -> None:
        if self._loaded_the_judge:
            self._loaded_the_judge = False
            self._desk.dispatcher.tell(events.Dismissed(self._desk.settings.judge or "", 0))
