"""Tries each new schema in a process of its own, before its request waits for a model.

A grammar is built by native code that recurses without limit. In a worker, a crash would take
other clients' paused work with it, and a refusal would come only after the load.
"""

import asyncio
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xxhash
from pydantic_core import to_json

from scheduler.engines.schemas.errors import cannot_enforce
from scheduler.errors import Fault, HotseatError

MOST_CPU_S = 1
LONGEST_TRIAL_S = 30  # for a process that is frozen
SCHEMAS_KEPT = 1000
COMMAND = (sys.executable, "-P", "-m", "scheduler.engines.schemas", str(MOST_CPU_S))
STACK_OVERFLOWS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGABRT)


class SchemaTrials:
    """Runs one trial at a time, and remembers the schemas that passed."""

    def __init__(self) -> None:
        self._passed: deque[bytes] = deque(maxlen=SCHEMAS_KEPT)
        self._turn = asyncio.Lock()

    async def check(self, schema: Mapping[str, Any]) -> None:
        digest = xxhash.xxh3_128_digest(to_json(schema))
        if digest in self._passed:
            return
        async with self._turn:
            if digest not in self._passed:
                await _try(to_json(schema))
                self._passed.append(digest)


async def _try(schema: bytes) -> None:
    try:
        said, status = await asyncio.wait_for(_run(schema), LONGEST_TRIAL_S)
    except OSError as error:  # a time-out is one too
        raise _no_verdict(repr(error)) from None
    if said:
        raise HotseatError(Fault.UNSUPPORTED, said.decode())
    if -status == signal.SIGPROF:
        raise cannot_enforce(f"its grammar takes over {MOST_CPU_S} s to build. Simplify it.")
    if -status in STACK_OVERFLOWS:
        raise cannot_enforce("its chain of `$ref`, or one of its lists, is too long. Simplify it.")
    if status:
        raise _no_verdict(f"status {status}")


async def _run(schema: bytes) -> tuple[bytes, int]:
    # close_fds=False selects posix_spawn: forking is not safe on macOS.
    process = await asyncio.create_subprocess_exec(
        *COMMAND, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, close_fds=False
    )
    try:
        said, _ = await process.communicate(schema)
        return said, await process.wait()
    finally:
        with suppress(ProcessLookupError):
            process.kill()


def _no_verdict(cause: str) -> HotseatError:
    return HotseatError(Fault.WORKER_DIED, f"The process that checks a schema failed: {cause}.")
