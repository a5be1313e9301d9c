"""Runs a generation, an embedding or a relayed request."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from scheduler.core import routing
from scheduler.core.actions import Reason, Why
from scheduler.core.policy import AUTO_NAMES
from scheduler.daemon.catalog import ModelCatalog, ModelRecord
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.holdings import Holding, Part
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import Job, JobOptions
from scheduler.daemon.refusals import refusal
from scheduler.daemon.sizes import held_by_step
from scheduler.engines.schemas.trials import SchemaTrials
from scheduler.engines.work import Cut, CutOff, Generate, LoadWish, Outcome, Step, Work
from scheduler.errors import Fault, HotseatError

# A model that its caller has no more use for is the first to go, but others may still want it.
DISMISSED_WITHIN_S = 60
NO_WISH = LoadWish()


@dataclass
class Generation:
    """A request for text or vectors. Its job, route and outcome are set as it runs."""

    asked_for: str
    work: Work
    options: JobOptions
    holding: Holding
    wish: LoadWish = NO_WISH
    keep_alive_s: float | None = None  # 0 dismisses the model afterwards
    job: Job = field(init=False)
    route: routing.Route = field(init=False)
    outcome: Outcome = field(init=False)
    cut: Cut | None = None
    was_cut_off: bool = False

    def __post_init__(self) -> None:
        self.model = self.asked_for  # until it has been found

    @property
    def shown_name(self) -> str:
        """As the caller spells it, unless that is `auto`."""
        return self.model if self.asked_for in AUTO_NAMES else self.asked_for


class Generations:
    """Takes a generation from its model's name to its steps."""

    def __init__(self, catalog: ModelCatalog, intake: Intake, dispatcher: Dispatcher) -> None:
        self._catalog, self._intake, self._dispatcher = catalog, intake, dispatcher
        self._schemas = SchemaTrials()

    async def run(self, generation: Generation, *, streamed: bool) -> AsyncGenerator[Step]:
        """Once a step has been given out it cannot be taken back, so later failures are final."""
        if isinstance(generation.work, Generate):
            generation.work = replace(generation.work, is_streamed=streamed)
        with self._intake.job(generation.options, holding=generation.holding) as generation.job:
            begin = partial(self._begin, generation, streamed)
            first, rest = await self._intake.retry_while_engine_away(generation.job, begin)
            for step in first:
                yield step
            async for step in rest:
                yield step
        if generation.keep_alive_s == 0:
            self._dispatcher.dismiss(generation.model, DISMISSED_WITHIN_S)
        elif generation.keep_alive_s:
            settings = self._catalog.records[generation.model].driver.settings
            if not settings.fixes_idle_time:
                self._dispatcher.keep(generation.model, generation.keep_alive_s)

    async def dismiss(self, asked_for: str) -> None:
        """Preparing a model that another program loaded makes it ours to unload."""
        if (model := await self._catalog.find(asked_for)).driver.traits.is_shared:
            with suppress(HotseatError):
                await self._catalog.prepare(model)
        self._dispatcher.dismiss(model.name, DISMISSED_WITHIN_S)

    async def _begin(
        self, generation: Generation, streamed: bool
    ) -> tuple[list[Step], AsyncGenerator[Step]]:
        """The steps that nobody has seen yet, which are the first or all of them, and the rest."""
        asked_for, job = generation.asked_for, generation.job
        model = await self._catalog.find(asked_for)
        generation.model = model.name
        generation.route = routing.route_to_first_model(asked_for, self._dispatcher.view.policy)
        await self._check_schema(generation)
        wish = partial(model.driver.wish, generation.wish, partial(self._check_size, model))
        facts = await self._catalog.prepare(model, job.deadline_at_s, wish)
        context = model.driver.context
        try:
            return await _started(self._steps(generation, model, streamed), streamed)
        except CutOff:
            if generation.was_cut_off:
                message = "Ollama went away twice during this request, which may be the cause."
                raise HotseatError(Fault.WORKER_DIED, message) from None
            generation.was_cut_off = True
            raise
        except HotseatError as error:
            # The load was too large for another request's sake, or may now be larger for ours.
            if error.fault not in (Fault.NO_ROOM, Fault.PROMPT_TOO_LONG):
                raise
            now = await self._catalog.prepare(model, job.deadline_at_s)
            has_shrunk = generation.wish.context <= model.driver.context < context
            has_changed = now.process_options != facts.process_options
            if not (has_shrunk if error.fault is Fault.NO_ROOM else has_changed):
                raise
        return await _started(self._steps(generation, model, streamed), streamed)

    async def _check_schema(self, generation: Generation) -> None:
        work, until_s = generation.work, generation.job.deadline_at_s
        if not isinstance(work, Generate) or work.schema is None:
            return
        try:
            async with asyncio.timeout(None if until_s == math.inf else until_s - now_s()):
                await self._schemas.check(work.schema)
        except TimeoutError:
            raise refusal(generation.model, Why(Reason.DEADLINE)) from None

    def _check_size(self, model: ModelRecord, needed_bytes: int) -> None:
        if why := self._dispatcher.view.why_too_large(needed_bytes):
            raise refusal(model.name, why)

    async def _steps(
        self, generation: Generation, model: ModelRecord, streamed: bool
    ) -> AsyncGenerator[Step]:
        """Steps wait here for a slow reader, so that it never holds the seat."""
        steps: asyncio.Queue[tuple[Step, int] | None] = asyncio.Queue()
        held_bytes = 0

        def keep(step: Step) -> None:
            nonlocal held_bytes
            generation.cut = step.cut or generation.cut
            if step.text or step.odds or step.thinking or step.piece:
                steps.put_nowait((step, size_bytes := held_by_step(step)))
                held_bytes += size_bytes
                generation.holding.hold(Part.TEXT, held_bytes)

        [result] = self._intake.submit(generation.job, model, [generation.work], keep)
        result.add_done_callback(lambda _: steps.put_nowait(None))
        while kept := await steps.get():
            yield kept[0]
            if streamed:  # a whole reply keeps every step until the end
                held_bytes -= kept[1]
        generation.outcome = result.result()


async def _started(
    steps: AsyncGenerator[Step], streamed: bool
) -> tuple[list[Step], AsyncGenerator[Step]]:
    first = []
    async for step in steps:
        first.append(step)
        if streamed:
            break
    return first, steps
