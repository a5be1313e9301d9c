"""Tries again what failed with a HotseatError that may pass."""

from collections.abc import Awaitable, Callable

import stamina

from scheduler.aliases import T
from scheduler.errors import Fault, HotseatError

WORTH_ANOTHER_TRY = (Fault.WORKER_DIED, Fault.STALLED)
NOT_THE_JOBS_FAULT = (Fault.QUEUE_FULL, Fault.SHUTTING_DOWN, Fault.ENGINE_AWAY)


# stamina's own hooks would log the error, which may quote a request.
stamina.instrumentation.set_on_retry_hooks([])


async def retry(
    attempt: Callable[[], Awaitable[T]],
    when: Callable[[HotseatError], bool],
    wait_s: float,
    tries: int | None = None,
) -> T:
    caller = stamina.AsyncRetryingCaller(
        tries, None, wait_s, wait_s, wait_jitter=0, wait_exp_base=1
    )
    return await caller(lambda error: isinstance(error, HotseatError) and when(error), attempt)


def retry_blocking(
    attempt: Callable[[], T], when: Callable[[HotseatError], bool], wait_s: float
) -> T:
    caller = stamina.RetryingCaller(None, None, wait_s, wait_s, wait_jitter=0, wait_exp_base=1)
    return caller(lambda error: isinstance(error, HotseatError) and when(error), attempt)
