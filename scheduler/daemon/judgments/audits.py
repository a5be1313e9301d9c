"""In idle time, has the judge read a sample of the generator's free reads again."""

import asyncio
import random
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean

from scheduler.aliases import Json
from scheduler.core.models import ModelState
from scheduler.core.routing import Role
from scheduler.core.tasks import Priority
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import Job, JobKind
from scheduler.daemon.judgments.answering import Judgments, Verdict, Verdicts
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.history import History
from scheduler.errors import HotseatError
from scheduler.judging.questions import ChoiceQuestion
from scheduler.settings import AuditSettings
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
    is_choice = isinstance(verdict.asked.question, ChoiceQuestion)
    return verdict.answer.likeliest if is_choice else verdict.passes


@dataclass
class Auditor:
    """Samples free reads, runs audits while the daemon is idle, and stops them for other work."""

    settings: AuditSettings
    judgments: Judgments
    intake: Intake
    dispatcher: Dispatcher
    history: History

    def __post_init__(self) -> None:
        self._seat, self._judge = self.dispatcher.view, self.dispatcher.view.policy.judge or ""
        self._waiting: deque[AuditSample] = deque(maxlen=MOST_WAITING)
        self._agreed: deque[bool] = deque(maxlen=MOST_RESULTS)
        self._auditing: asyncio.Task[None] | None = None
        self._busy_at_s = now_s()
        self._held_by: str | None = None
        self._loaded_the_judge = False
        if self.settings.enabled:
            self.judgments.on_answered, self.intake.on_job = self._sample, self._make_way

    async def begin_if_idle(self) -> None:
        while self._waiting and now_s() - self._waiting[0].at_s > KEPT_FOR_S:
            self._waiting.popleft()
        if self._auditing and not self._auditing.done():
            return
        if self.intake.jobs:
            self._busy_at_s = now_s()
        self._held_by = self._why_not_now() if self._waiting else None
        if self._waiting and self._held_by is None:
            self._auditing = asyncio.create_task(self._audit())

    def status(self) -> Json | None:
        if not self.settings.enabled:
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

    def _sample(self, request: JudgmentRequest, size_bytes: int, verdicts: Verdicts) -> None:
        for name, verdict in verdicts.items() if size_bytes <= LARGEST_REQUEST_BYTES else ():
            if verdict.route.role is not Role.GENERATOR or random.random() >= self.settings.share:
                continue
            changes = {"priority": Priority.BACKGROUND, "deadline_s": None, "format": None}
            own_scale = {"threshold": None, "lesson": False}  # theirs may be the generator's alone
            fits = verdict.asked.rule.threshold_fits_judge
            options = request.hotseat.model_copy(update=changes | ({} if fits else own_scale))
            questions = {name: request.questions[name]}
            again = request.model_copy(
                update={"model": self._judge, "questions": questions, "hotseat": options}
            )
            self._waiting.append(AuditSample(again, _outcome(verdict), now_s()))

    def _why_not_now(self) -> str | None:
        idle_s = now_s() - self._busy_at_s
        if idle_s < self.settings.idle or self._seat.is_switching():
            return "other work"
        if self._seat.state(self._judge) is None:
            return "the judge not being ready"
        if not self._seat.memory().is_calm:
            return "memory pressure"
        if self._seat.would_displace(self._judge) and idle_s < self.settings.displace_after:
            return "the generator, which the judge would displace"
        return None

    async def _audit(self) -> None:
        self._loaded_the_judge = self._seat.state(self._judge) is ModelState.ABSENT
        while self._waiting:
            request = (sample := self._waiting[0]).request
            with (
                suppress(HotseatError),
                self.intake.job(request.hotseat, kind=JobKind.AUDIT) as job,
            ):
                [verdict] = (await self.judgments.answer_in(job, request)).values()
                self._agreed.append(_outcome(verdict) == sample.outcome)
                self.history.event("audited", job.id, self._judge, agreed=self._agreed[-1])
            self._waiting.popleft()
        self._dismiss_judge()

    def _make_way(self, new: Job) -> None:
        if new.kind is JobKind.AUDIT:
            return
        self._busy_at_s = now_s()
        if self._auditing and self._auditing.cancel():
            for job in [job for job in self.intake.jobs if job.kind is JobKind.AUDIT]:
                self.intake.drop_tasks(job)
            self._dismiss_judge()

    def _dismiss_judge(self) -> None:
        if self._loaded_the_judge:
            self._loaded_the_judge = False
            self.dispatcher.dismiss(self._judge, within_s=0)
