"""Worker processes, seen from the daemon."""

import asyncio
import os
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from scheduler.engines.llamacpp.messages import LENGTH, Command, Report, frame
from scheduler.errors import Fault, HotseatError

WORKER_COMMAND = (sys.executable, "-P", "-m", "scheduler.engines.llamacpp.worker")
WORKER_VARIABLES = {
    # NumPy only does small sums here, and its idle threads would slow the start.
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Unless the user has set them. Both are for Linux, and mean nothing elsewhere.
WORKER_DEFAULTS = {
    # llama.cpp clears its whole cache at a load, which in small pages is half of the load's time.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # Threads that spin for long on one that has lost its core can be a hundred times slower.
    "GOMP_SPINCOUNT": "1000",
}


class Worker:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._inboxes: dict[int, asyncio.Queue[Report]] = {}
        self._death: HotseatError | None = None
        self.on_death: Callable[[HotseatError], None] | None = None
        self.listening = asyncio.create_task(self._listen())

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, command: Command) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(frame(command))

    def ask(self, call_id: int, command: Command) -> AsyncIterator[Report]:
        """Sends at once, so that a later Pause or Stop cannot overtake the command."""
        inbox = self._inboxes[call_id] = asyncio.Queue()
        if self._death:
            inbox.put_nowait(self._death)
        self.send(command)

        async def reports() -> AsyncIterator[Report]:
            while not isinstance(report := await inbox.get(), HotseatError):
                yield report
            raise HotseatError(report.fault, report.message)

        return reports()

    def forget(self, call_id: int) -> None:
        self._inboxes.pop(call_id, None)

    async def end(self) -> None:
        """A worker holds nothing that needs saving, and a kill also ends a frozen one."""
        self.on_death = None
        self._kill()
        await asyncio.shield(self.listening)

    def _kill(self) -> None:
        # Process.kill() can reap the child behind asyncio's back, and lose its exit status.
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    async def _listen(self) -> None:
        reports = self._process.stdout
        assert reports
        last_words = asyncio.create_task(self._last_words())
        with suppress(asyncio.IncompleteReadError):
            while True:
                [length] = LENGTH.unpack(await reports.readexactly(LENGTH.size))
                call_id, report = pickle.loads(await reports.readexactly(length))
                if inbox := self._inboxes.get(call_id):
                    inbox.put_nowait(report)
        code = await self._process.wait()
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        message = f"The model's worker {how}. {await last_words}".strip()
        self._death = HotseatError(Fault.WORKER_DIED, message)
        if self.on_death:
            self.on_death(self._death)
        for inbox in self._inboxes.values():
            inbox.put_nowait(self._death)

    async def _last_words(self) -> str:
        """Never logged: llama.cpp may quote a prompt."""
        assert self._process.stderr
        tail = b""
        while chunk := await self._process.stderr.read(4096):
            tail = (tail + chunk)[-300:]
        return tail.decode(errors="replace").strip().rpartition("\n")[2]


class Workers:
    """Starts workers, and keeps a spare with its imports done to take them off the load path."""

    def __init__(self, command: tuple[str, ...]) -> None:
        self._command = command
        self._keep_spare = self._closed = False
        self._spare: asyncio.Task[Worker] | None = None
        self._alive: set[Worker] = set()
        self._chores: set[asyncio.Task[None]] = set()

    def keep_spare(self, keep: bool) -> None:
        self._keep_spare = keep
        if keep and self._spare is None:
            self._spare = asyncio.create_task(self.start())
        elif not keep and self._spare is not None:
            chore = asyncio.create_task(self._end(self._spare))
            self._chores.add(chore)
            chore.add_done_callback(self._chores.discard)
            self._spare = None

    async def take(self) -> Worker:
        """The next spare starts now: a load uses one core, and computing will use them all."""
        spare, self._spare = self._spare, None
        self.keep_spare(self._keep_spare)
        if spare and not (worker := await spare).listening.done():
            return worker
        return await self.start()

    async def start(self) -> Worker:
        if self._closed:
            raise HotseatError(Fault.SHUTTING_DOWN, "The daemon is stopping.")
        try:
            # close_fds=False selects posix_spawn: forking is not safe on macOS. Python's own
            # descriptors are not inherited anyway.
            process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                close_fds=False,
                env=WORKER_DEFAULTS | dict(os.environ) | WORKER_VARIABLES,
            )
        except OSError as error:
            raise HotseatError(Fault.WORKER_DIED, f"Cannot start a worker: {error}") from None
        worker = Worker(process)
        self._alive.add(worker)
        worker.listening.add_done_callback(lambda _: self._alive.discard(worker))
        return worker

    async def close(self) -> None:
        self._closed = True
        self.keep_spare(False)
        await asyncio.gather(*self._chores, *(worker.end() for worker in self._alive))

    @staticmethod
    async def _end(starting: asyncio.Task[Worker]) -> None:
        with suppress(HotseatError):
            await (await starting).end()
