"""Follows one call to a model in Ollama: whether it is still working, and whether it has stopped.

Ollama is silent during a prefill, while it collects a tool call, and before a whole reply. So
hotseat watches the processor time of the model's runner.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from scheduler.core.tasks import Usage
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.work import CallEvent, Done, Step
from scheduler.errors import Fault, HotseatError

# Where the runner cannot be watched, silence is no stall until work this slow would have ended.
SLOWEST_PREFILL_TOKENS_PER_S = 10
SLOWEST_DECODE_TOKENS_PER_S = 2
BUSY_SHARE_OF_A_CORE = 0.02
# After a hang-up, a runner has stopped if it has been idle for this long.
IDLE_ON_CPU_S = 0.1
IDLE_ELSEWHERE_S = 2
BETWEEN_TOKENS_S = 0.5
MOST_BRIEF_TOKENS = 32


@dataclass(frozen=True, slots=True)
class Silence:
    """The most that a call may compute before Ollama says anything."""

    prompt_tokens: int
    reply_tokens: int

    @property
    def longest_s(self) -> float:
        prefill_s = self.prompt_tokens / SLOWEST_PREFILL_TOKENS_PER_S
        return prefill_s + self.reply_tokens / SLOWEST_DECODE_TOKENS_PER_S


class OllamaCall:
    """Passes on a call's events, with a step of its own for each beat of healthy silence."""

    def __init__(
        self, inventory: Inventory, weights: str | None, silence: Silence, beat_s: float
    ) -> None:
        """A remote model has no weights."""
        self._inventory, self._weights = inventory, weights
        self._silence, self._beat_s = silence, beat_s
        self._events: asyncio.Queue[CallEvent | Exception | None] = asyncio.Queue()
        self._usage = Usage()
        self._began_s, self._heard_s = time.monotonic(), -math.inf
        self._is_stopped = False
        self._cpu_s = math.inf

    async def follow(self, source: AsyncGenerator[CallEvent]) -> AsyncIterator[CallEvent]:
        pump, beats = asyncio.create_task(self._pump(source)), asyncio.create_task(self._beat())
        try:
            while (event := await self._events.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
                if isinstance(event, Done):
                    return
                if self._is_stopped and self._heard_s > self._began_s and self._events.empty():
                    break
            pump.cancel()
            beats.cancel()
            async for _ in self._while_busy():
                yield Step(self._usage)
            raise _cancelled()
        finally:
            pump.cancel()
            beats.cancel()

    def stop(self) -> None:
        """An older Ollama ends a prefill though nobody listens, so its first word is waited for."""
        self._is_stopped = True
        is_due = self._silence.reply_tokens <= MOST_BRIEF_TOKENS and self._heard_s < self._began_s
        if not (self._weights and is_due) or self._inventory.runs_llama_server:
            self._events.put_nowait(None)

    def abandon(self) -> None:
        self._events.put_nowait(_cancelled())

    async def _pump(self, source: AsyncGenerator[CallEvent]) -> None:
        try:
            async with aclosing(source):
                async for event in source:
                    self._heard_s = time.monotonic()
                    self._usage = event.usage if isinstance(event, Step) else self._usage
                    self._events.put_nowait(event)
        except Exception as error:
            self._events.put_nowait(error)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._beat_s)
            silent_s = time.monotonic() - max(self._began_s, self._heard_s)
            is_plausible = silent_s < self._silence.longest_s and self._inventory.error is None
            if self._was_busy(self._beat_s) or (is_plausible and not self._is_on_cpu):
                self._events.put_nowait(Step(self._usage))

    async def _while_busy(self) -> AsyncIterator[None]:
        """After a hang-up. A runner that was writing tokens stops at the next one."""
        if self._weights is None or time.monotonic() - self._heard_s < BETWEEN_TOKENS_S:
            return
        window_s = IDLE_ON_CPU_S if self._is_on_cpu else IDLE_ELSEWHERE_S
        give_up_s = time.monotonic() + self._silence.longest_s
        self._was_busy(window_s)
        await asyncio.sleep(window_s)
        while self._was_busy(window_s) and time.monotonic() < give_up_s:
            yield
            await asyncio.sleep(window_s)

    @property
    def _is_on_cpu(self) -> bool:
        """A runner that waits for a GPU can be busy with hardly any processor time."""
        runner = self._inventory.runners.get(self._weights or "")
        return bool(runner and runner.process and not runner.gpu_share)

    def _was_busy(self, since_s: float) -> bool:
        """Since this was last asked."""
        before_s, runner = self._cpu_s, self._inventory.runners.get(self._weights or "")
        if runner and runner.process and (cpu_s := runner.process.cpu_s()) is not None:
            self._cpu_s = cpu_s
        return self._cpu_s - before_s >= BUSY_SHARE_OF_A_CORE * since_s


def _cancelled() -> HotseatError:
    return HotseatError(Fault.CANCELLED, "Cancelled.")
