"""Runs a generation or an embedding."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace

from scheduler.core import routing
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import Job, JobOptions
from scheduler.engines.work import Generate, Outcome, Step, Work

# A model that its caller has no more use for is the first to go, but others may still want it.
DISMISSED_WITHIN_S = 60


@dataclass
class Generation:
    """A request for text or vectors. Its job, route and outcome are set as it runs."""

    asked_for: str
    work: Work
    options: JobOptions
    size_bytes: int
    context: int = 0  # what the caller asks of a model that the settings do not list
    dismisses_model: bool = False
    job: Job = field(init=False)
    route: routing.Route = field(init=False)
    outcome: Outcome = field(init=False)

    def __post_init__(self) -> None:
        self.model = self.asked_for  # until it has been found


class Generations:
    """Takes a generation from its model's name to its steps."""

    def __init__(self, catalog: ModelCatalog, intake: Intake, dispatcher: Dispatcher) -> None:
        self._catalog, self._intake, self._dispatcher = catalog, intake, dispatcher

    async def run(self, generation: Generation, *, streamed: bool) -> AsyncGenerator[Step]:
        """Once a step has been given out it cannot be taken back, so later failures are final."""
        if isinstance(generation.work, Generate):
            generation.work = replace(generation.work, is_streamed=streamed)

        async def begin() -> tuple[list[Step], AsyncGenerator[Step]]:
            steps, first = self._attempt(generation), []
            async for step in steps:
                first.append(step)
                if streamed:
                    break
            return first, steps

        with self._intake.job(generation.options, 1, generation.size_bytes) as generation.job:
            first, rest = await self._intake.retry_while_engine_away(generation.job, begin)
            for step in first:
                yield step
            async for step in rest:
                yield step
        if generation.dismisses_model:
            await self.dismiss(generation.model)

    async def dismiss(self, asked_for: str) -> None:
        self._dispatcher.dismiss((await self._catalog.find(asked_for)).name, DISMISSED_WITHIN_S)

    async def _attempt(self, generation: Generation) -> AsyncGenerator[Step]:
        """Steps wait here for a slow reader, so that it never holds the seat."""
        asked_for, job = generation.asked_for, generation.job
        model = await self._catalog.find(asked_for)
        generation.model = model.name
        generation.route = routing.route_to_first_model(asked_for, self._dispatcher.view.policy)
        model.driver.ask_for_context(generation.context)
        await self._catalog.prepare(model, job.deadline_at_s)
        steps: asyncio.Queue[Step | None] = asyncio.Queue()
        [result] = self._intake.submit(job, model, [generation.work], steps.put_nowait)
        result.add_done_callback(lambda _: steps.put_nowait(None))
        while step := await steps.get():
            if step.text or step.odds or step.thinking or step.chunk:
                yield step
        generation.outcome = result.result()
