"""A model's process, seen from the daemon."""

import asyncio
import logging
import os
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

from scheduler.errors import Fault, HotseatError

log = logging.getLogger(__name__)

EXIT_WITHIN_S = 10


class ChildProcess:
    """Starts a process, ends it, and says how it died if it ends by itself."""

    def __init__(self, process: Process) -> None:
        self._process, self.pid = process, process.pid
        self.on_death: Callable[[HotseatError], None] | None = None
        self.death = asyncio.create_task(self._watch())

    @classmethod
    async def start(cls, command: Sequence[str], variables: Mapping[str, str]) -> Self:
        try:
            # close_fds=False selects posix_spawn: forking is not safe on macOS. Python's own
            # descriptors are not inherited anyway.
            process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, close_fds=False, env=variables
            )
        except OSError as error:
            raise HotseatError(Fault.WORKER_DIED, f"Cannot start a worker: {error}") from None
        return cls(process)

    async def end(self) -> None:
        """It holds nothing that needs saving, and a kill also ends a frozen one.

        Fails if it is stuck in the kernel, where a kill has to wait.
        """
        self.on_death = None
        # Process.kill() can reap the child behind asyncio's back, and lose its exit status.
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        await asyncio.wait([self.death], timeout=EXIT_WITHIN_S)
        if not self.death.done():
            raise HotseatError(
                Fault.STALLED,
                f"The model's worker (pid {self.pid}) has not exited {EXIT_WITHIN_S} s after it "
                "was killed, and still holds its memory. It may be waiting for a disk or the GPU.",
            )

    async def end_or_leave(self) -> None:
        """For a process whose memory nothing is waiting for."""
        try:
            await self.end()
        except HotseatError as error:
            log.warning("%s", error)

    async def _read_output(self, output: asyncio.StreamReader) -> None:
        await _last_line(output)

    async def _watch(self) -> HotseatError:
        assert self._process.stdout and self._process.stderr
        last_words = asyncio.create_task(_last_line(self._process.stderr))
        await self._read_output(self._process.stdout)
        code = await self._process.wait()
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        message = f"The model's worker {how}. {await last_words}".strip()
        error = HotseatError(Fault.WORKER_DIED, message)
        if self.on_death:
            self.on_death(error)
        return error


async def _last_line(stream: asyncio.StreamReader) -> str:
    """Never logged: an engine may quote a prompt."""
    tail = b""
    while chunk := await stream.read(4096):
        tail = (tail + chunk)[-300:]
    return tail.decode(errors="replace").strip().rpartition("\n")[2]
