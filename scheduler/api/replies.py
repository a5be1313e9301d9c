"""The parts of a reply that the wire formats share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response

from scheduler.aliases import Json
from scheduler.api.faults import stream_error
from scheduler.api.http import ClosingStream, daemon_of, reply, while_connected
from scheduler.daemon.generations import Generation
from scheduler.daemon.jobs import Job
from scheduler.engines.work import Step, TokenOdds
from scheduler.errors import HotseatError

LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity


def account(job: Job) -> Json:
    """The start of every reply's `hotseat` object."""
    times = {name: round(seconds, 4) for name, seconds in job.times().items()}
    tokens = {
        "tokens_evaluated": job.usage.evaluated_tokens,
        "tokens_reused": job.usage.reused_tokens,
    }
    return {"job": job.id, **times, **tokens}


def account_of(generation: Generation) -> Json:
    route, cut = generation.route, {"cut": generation.cut} if generation.cut else {}
    routed = {"route": route.role, "reason": route.why.reason, "degraded": False}
    return account(generation.job) | routed | cut


async def run_whole(request: Request, generation: Generation) -> list[Step]:
    async def collect() -> list[Step]:
        steps = daemon_of(request).generations.run(generation, streamed=False)
        return [step async for step in steps]

    return await while_connected(request, collect())


class StreamedReply(ABC):
    """Sends a generation as it comes. A subclass puts it in one API's words."""

    def __init__(self, generation: Generation, path: str) -> None:
        self.generation, self.path = generation, path

    @abstractmethod
    def part(self, step: Step) -> bytes: ...

    @abstractmethod
    def ending(self) -> bytes: ...

    def account(self) -> Json:
        return account_of(self.generation)

    async def begin(self, request: Request) -> tuple[bytes, AsyncGenerator[bytes]]:
        """The status line waits for the first part, so that an early failure gets a real status."""
        parts = self._parts(daemon_of(request).generations.run(self.generation, streamed=True))
        return await while_connected(request, anext(parts)), parts

    async def _parts(self, steps: AsyncGenerator[Step]) -> AsyncGenerator[bytes]:
        begun = False
        try:
            async with aclosing(steps):
                async for step in steps:
                    begun = True
                    yield self.part(step)
        except HotseatError as error:
            if not begun:
                raise
            yield stream_error(self.path, error)
        else:
            yield self.ending()


class GenerationReply(StreamedReply):
    """Sends a generation whole, or streamed."""

    stream_type: str

    @abstractmethod
    def whole(self, steps: list[Step]) -> Json: ...

    async def respond(self, request: Request, *, stream: bool) -> Response:
        if stream:
            return ClosingStream(*await self.begin(request), self.stream_type)
        return reply(self.whole(await run_whole(request, self.generation)))


def token_odds(odds: TokenOdds) -> Json:
    return _token(odds) | {"top_logprobs": list(map(_token, odds.top))}


def _token(odds: TokenOdds) -> Json:
    return {
        "token": odds.piece.decode(errors="replace"),
        "logprob": max(odds.log_probability, LEAST_LOGPROB),
        "bytes": list(odds.piece),
    }
