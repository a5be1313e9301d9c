"""The parts of a reply that the wire formats share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response

from scheduler.aliases import Json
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


class GenerationReply(ABC):
    """Sends a generation, whole or streamed. A subclass puts it in one API's words."""

    stream_type: str

    def __init__(self, generation: Generation) -> None:
        self.generation = generation

    @abstractmethod
    def whole(self, steps: list[Step]) -> Json: ...

    @abstractmethod
    def part(self, step: Step) -> bytes:
        """Empty for a step that is kept for the ending."""

    @abstractmethod
    def ending(self) -> bytes: ...

    @abstractmethod
    def failure(self, error: HotseatError) -> bytes:
        """The last part of a stream that has begun."""

    def account(self) -> Json:
        job, route = self.generation.job, self.generation.route
        return account(job) | {"route": route.role, "reason": route.why.reason, "degraded": False}

    async def respond(self, request: Request, *, stream: bool) -> Response:
        steps = daemon_of(request).generations.run(self.generation, streamed=stream)
        if stream:
            parts = self._parts(steps)
            # The status line waits for the first part, so that an early failure gets a real status.
            first = await while_connected(request, anext(parts))
            return ClosingStream(first, parts, self.stream_type)

        async def collect() -> list[Step]:
            return [step async for step in steps]

        return reply(self.whole(await while_connected(request, collect())))

    async def _parts(self, steps: AsyncGenerator[Step]) -> AsyncGenerator[bytes]:
        begun = False
        try:
            async with aclosing(steps):
                async for step in steps:
                    if part := self.part(step):
                        begun = True
                        yield part
        except HotseatError as error:
            if not begun:
                raise
            yield self.failure(error)
        else:
            yield self.ending()


def token_odds(odds: TokenOdds) -> Json:
    return _token(odds) | {"top_logprobs": list(map(_token, odds.top))}


def _token(odds: TokenOdds) -> Json:
    return {
        "token": odds.piece.decode(errors="replace"),
        "logprob": max(odds.log_probability, LEAST_LOGPROB),
        "bytes": list(odds.piece),
    }
