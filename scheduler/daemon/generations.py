"""Runs a generation, and streams its text."""

import asyncio
from collections.abc import AsyncGenerator
from typing import cast

from scheduler.daemon.desk import Desk
from scheduler.daemon.jobs import Job
from scheduler.engines.protocol import FinishReason, Generate, Step


async def generate(
    desk: Desk, job: Job, model: str, work: Generate
) -> AsyncGenerator[Step | FinishReason]:
    """Steps wait here for a slow reader, so that it never holds the seat."""
    await desk.prepare(model, job.deadline_at_s)
    steps: asyncio.Queue[Step | None] = asyncio.Queue()
    [result] = desk.submit(job, model, [work], steps.put_nowait)
    result.add_done_callback(lambda _: steps.put_nowait(None))
    while step := await steps.get():
        if step.text or step.odds:
            yield step
    yield cast(FinishReason, result.result())
