"""Measures each model with ordinary background jobs, so the core admits and orders every step."""

import asyncio
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scheduler.aliases import Json
from scheduler.core.models import ModelKind, ModelState
from scheduler.core.tasks import Priority, Usage
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import JobOptions
from scheduler.daemon.judgments.answering import Judgments
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.profile import MachineProfile, MeasuredModel
from scheduler.engines.work import Embed, Generate, LoadOnly, Prompt, Sampling, Work
from scheduler.errors import Fault, HotseatError
from scheduler.judging.questions import YesNoQuestion
from scheduler.memory import pagecache
from scheduler.settings import Settings

STATE_WORDS = 500  # with its question, about the 580 tokens of an agent's judgment
REPLY_TOKENS = 48
WORDS = "the old river town had a small market where people came to buy bread and talk about rain"
POLL_S = 0.02
BACKGROUND = JobOptions(priority=Priority.BACKGROUND)


@dataclass
class Profiler:
    """Loads, runs and unloads each model, and gives the core what that cost."""

    settings: Settings
    catalog: ModelCatalog
    intake: Intake
    dispatcher: Dispatcher
    judgments: Judgments

    def __post_init__(self) -> None:
        self._seat, self._running = self.dispatcher.view, asyncio.Lock()
        self._times_s: dict[tuple[str, str], float] = {}  # of each model's next load and unload

    def observe(self, kind: str, model: str, reason: str, facts: Mapping[str, Any]) -> None:
        """Takes the history's events."""
        if kind in ("loaded", "unloaded") and self._running.locked():
            self._times_s.setdefault((kind, model), facts["seconds"])

    async def profile(self) -> MachineProfile:
        settings = self.settings
        if self._running.locked():
            raise HotseatError(Fault.CONFLICT, "A profile is being taken. Wait for it to end.")
        if not settings.models:
            raise HotseatError(Fault.NOT_FOUND, "The settings name no models to profile.")
        residents = self._seat.residents()
        models, unmeasured = {}, {}
        async with self._running:
            try:
                # The generator goes first, as the others' fit depends on its footprint.
                for name in sorted(settings.models, key=lambda name: name != settings.generator):
                    try:
                        models[name] = await self._measure(name)
                    except HotseatError as error:
                        if error.fault is Fault.SHUTTING_DOWN:
                            raise
                        unmeasured[name] = error.message
            finally:
                if settings.generator and settings.generator in residents:
                    self.dispatcher.load_soon(settings.generator, Priority.BACKGROUND)
        return MachineProfile(
            version=2,
            measured_at_s=time.time(),
            generator=settings.generator,
            judge=settings.judge,
            models=models,
            unmeasured=unmeasured,
        )

    async def _measure(self, name: str) -> MeasuredModel:
        record = self.catalog.records[name]
        driver, facts = record.driver, await self.catalog.prepare(record)
        if facts.kind is ModelKind.REMOTE:
            raise HotseatError(Fault.UNSUPPORTED, f"{name} does not run on this machine.")
        reply_tokens = self._seat.model(name).costs.reply_tokens
        await self._release(name)
        still_cached: str | None = "its file is another program's"
        if driver.file:
            still_cached = await asyncio.to_thread(pagecache.evict, driver.file)
        if self._seat.state(name) is not ModelState.ABSENT:
            still_cached = "other work loaded it first"
        first_load_s = await self._load(name)
        load_s = await self._load(name)
        speeds = {}
        if facts.kind is ModelKind.EMBEDS:
            await self._run(name, Embed(Prompt.of(WORDS), False, None))
        else:
            speeds = await self._decoding(name) | await self._judging(name)
        footprint = driver.footprint() or self._seat.model(name).costs.peak
        await self._release(name)
        measured = MeasuredModel(
            identity=facts.identity,
            context=driver.context,
            cold_load_s=None if still_cached else first_load_s,
            no_cold_load_because=still_cached,
            load_s=load_s,
            unload_s=self._taken_s("unloaded", name),
            footprint=footprint,
            **speeds,
        )
        # Real work may have reached a higher peak, and says more of a reply's length.
        learned = self._seat.model(name).costs
        peak = {"peak": learned.peak, "peak_at_s": learned.peak_at_s}
        costs = measured.costs(reply_tokens=reply_tokens, **peak)
        self.dispatcher.set_costs(name, costs)
        return measured.model_copy(update=self._fit(name))

    async def _release(self, name: str) -> None:
        give_up_s = now_s() + self.settings.limits.wait_background
        while self._seat.state(name) is not ModelState.ABSENT:
            if now_s() > give_up_s:
                message = f"Other work kept {name} in use. Try again when the daemon is quieter."
                raise HotseatError(Fault.CONFLICT, message)
            if self._seat.state(name) is ModelState.RESIDENT:  # other work undoes a dismissal
                self.dispatcher.dismiss(name, within_s=0)
            await asyncio.sleep(POLL_S)

    async def _load(self, name: str) -> float:
        await self._release(name)
        self._times_s.clear()
        await self._run(name, LoadOnly())
        return self._taken_s("loaded", name)

    def _taken_s(self, kind: str, name: str) -> float:
        if (seconds := self._times_s.get((kind, name))) is None:
            message = f"{name} was {kind} outside hotseat's control, so that was not timed."
            raise HotseatError(Fault.CONFLICT, message)
        return seconds

    async def _decoding(self, name: str) -> Json:
        prompt = Prompt.of("Write a long story about a river town.")
        usage = await self._run(name, Generate(prompt, Sampling(temperature=0), REPLY_TOKENS))
        return {"decode_tokens_per_s": _rate(usage.output_tokens - 1, usage.decode_s)}

    async def _judging(self, name: str) -> Json:
        """The text is new each time, so that none of it comes from a cache."""
        words = min(STATE_WORDS, self.catalog.records[name].driver.context // 4)
        question = YesNoQuestion(instructions="Is this about a town?")
        state = " ".join(random.choices(WORDS.split(), k=words))
        request = JudgmentRequest(model=name, state=state, questions={"town": question})
        with self.intake.job(BACKGROUND) as job:
            try:
                await self.judgments.answer_in(job, request)
            except HotseatError as error:
                if error.fault is not Fault.UNTRUSTED_READ:  # it took as long as a good one
                    raise
        return {
            "prefill_tokens_per_s": _rate(job.usage.evaluated_tokens, job.usage.prefill_s),
            "judgment_s": job.run_s,
            "judgment_tokens": job.usage.prompt_tokens,
        }

    def _fit(self, name: str) -> Json:
        """Admission's own answer, on the measured footprints. The pair is not loaded to see."""
        generator = self.settings.generator
        if generator is None or generator == name or self._seat.state(generator) is None:
            return {}
        why = self._seat.why_cannot_join(name, generator)
        return {"fits_beside_generator": why is None, "does_not_fit_because": why and why.as_json()}

    async def _run(self, name: str, work: Work) -> Usage:
        with self.intake.job(BACKGROUND) as job:
            await self.intake.submit(job, self.catalog.records[name], [work])[0]
        return job.usage


def _rate(tokens: int, seconds: float) -> float | None:
    return tokens / seconds if tokens > 0 and seconds > 0 else None
