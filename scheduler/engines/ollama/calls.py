"""One call to a model in Ollama, as a stream of steps."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from scheduler.aliases import Json
from scheduler.core.tasks import Usage
from scheduler.engines.ollama import wire
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.work import CallEvent, Done, Embed, Generate, Read, Step, Vectors
from scheduler.errors import Fault, HotseatError

# Ollama says nothing during a prefill. Until one this slow would have ended, that is no stall.
SLOWEST_TOKENS_PER_S = 10
HEARTBEAT_S = 1
NANOSECOND = 1e-9


class OllamaCall:
    """Turns the chunks of one reply into steps and an outcome."""

    def __init__(self, client: OllamaClient, work: Read | Generate | Embed) -> None:
        self.stopped = False
        self._client = client
        self._work = work
        self._chunks: asyncio.Queue[Json | HotseatError] = asyncio.Queue()
        self._pump: asyncio.Task[None] | None = None

    async def events(
        self, path: str, body: Json, tokens: int, reused_share: float
    ) -> AsyncIterator[CallEvent]:
        """A stop waits for the next chunk: Ollama ends a prefill whether or not anyone listens."""
        self._pump = asyncio.create_task(self._fill(self._client.stream(path, body)))
        quiet_until_s, usage = time.monotonic() + tokens / SLOWEST_TOKENS_PER_S, Usage()
        try:
            while True:
                is_prefill = not usage.output_tokens and time.monotonic() < quiet_until_s
                try:
                    async with asyncio.timeout(HEARTBEAT_S if is_prefill else None):
                        chunk = await self._chunks.get()
                except TimeoutError:
                    yield Step(usage)
                    continue
                if isinstance(chunk, HotseatError):
                    raise chunk
                if is_last := chunk.get("done", isinstance(self._work, Embed)):
                    usage = _usage(chunk, reused_share)
                elif self.stopped:
                    raise HotseatError(Fault.CANCELLED, "Cancelled.")
                else:
                    usage = replace(usage, output_tokens=usage.output_tokens + 1)
                for event in self._events_of(chunk, usage, is_last):
                    yield event
                if is_last:
                    return
        finally:
            if not usage.prompt_tokens:  # a finished reply's connection is left to be used again
                self._pump.cancel()

    def abandon(self) -> None:
        self._chunks.put_nowait(HotseatError(Fault.CANCELLED, "Cancelled."))

    async def _fill(self, chunks: AsyncGenerator[Json]) -> None:
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    self._chunks.put_nowait(chunk)
            raise self._client.away("its reply was cut off")  # unread, after a whole reply
        except HotseatError as error:
            self._chunks.put_nowait(error)

    def _events_of(self, chunk: Json, usage: Usage, is_last: bool) -> list[CallEvent]:
        work = self._work
        if isinstance(work, Read):
            return [Step(replace(usage, output_tokens=0)), Done(wire.reading_of(chunk, work))]
        if isinstance(work, Embed):
            if "embeddings" not in chunk:
                raise HotseatError(Fault.WORKER_DIED, "Ollama's reply has no embeddings.")
            return [Step(usage), Done(Vectors(chunk["embeddings"]))]
        if work.relayed:
            step = Step(usage, chunk=chunk)
        else:
            odds = tuple(map(wire.odds_of, chunk.get("logprobs") or ()))
            step = Step(usage, wire.text_of(chunk), odds)
        ending = Done("length" if chunk.get("done_reason") == "length" else "stop")
        return [step, ending] if is_last else [step]


def _usage(last: Json, reused_share: float) -> Usage:
    """Ollama counts cached tokens as evaluated. Only newer versions say how many they were."""
    prompt_tokens = last.get("prompt_eval_count", 0)
    reused = last.get("prompt_eval_cached_count", int(prompt_tokens * reused_share))
    whole_ns = last.get("total_duration", 0) - last.get("load_duration", 0)
    return Usage(
        prompt_tokens - reused,
        reused,
        last.get("prompt_eval_duration", whole_ns) * NANOSECOND,
        last.get("eval_count", 0),
        last.get("eval_duration", 0) * NANOSECOND,
    )
