"""Workers, seen from the daemon: child processes that run hotseat's own loop."""

import asyncio
import pickle
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress

from scheduler.engines.child.messages import LENGTH, frame
from scheduler.engines.child.process import ChildProcess
from scheduler.errors import Fault, HotseatError


class Worker(ChildProcess):
    """Sends commands to a worker, and sorts its reports by call."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        super().__init__(process)
        self._inboxes: dict[int, asyncio.Queue[object]] = {}
        self._failure: HotseatError | None = None
        self.death.add_done_callback(self._note_death)

    async def end(self) -> None:
        try:
            await super().end()
        except HotseatError as error:
            self._fail(error)
            raise

    def send(self, command: object) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(frame(command))

    def ask(self, call_id: int, command: object) -> AsyncIterator[object]:
        """Sends at once, so that a later pause or stop cannot overtake the command."""
        inbox = self._inboxes[call_id] = asyncio.Queue()
        if self._failure:
            inbox.put_nowait(self._failure)
        self.send(command)

        async def reports() -> AsyncIterator[object]:
            while not isinstance(report := await inbox.get(), HotseatError):
                yield report
            raise HotseatError(report.fault, report.message)

        return reports()

    def forget(self, call_id: int) -> None:
        self._inboxes.pop(call_id, None)

    async def _read_output(self, output: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError):
            while True:
                [length] = LENGTH.unpack(await output.readexactly(LENGTH.size))
                call_id, report = pickle.loads(await output.readexactly(length))
                if inbox := self._inboxes.get(call_id):
                    inbox.put_nowait(report)

    def _note_death(self, death: asyncio.Task[HotseatError]) -> None:
        if not death.cancelled():
            self._fail(death.result())

    def _fail(self, error: HotseatError) -> None:
        """Ends its calls, and any that are yet to come."""
        self._failure = error
        for inbox in self._inboxes.values():
            inbox.put_nowait(error)


class WorkerPool:
    """Starts workers, and keeps a spare with its imports done to take them off the load path."""

    def __init__(self, command: Sequence[str], variables: Callable[[], Mapping[str, str]]) -> None:
        self._command, self._variables = command, variables
        self._keep_spare = self._closed = False
        self._spare: asyncio.Task[Worker] | None = None
        self._alive: set[Worker] = set()
        self._endings: set[asyncio.Task[None]] = set()

    def keep_spare(self, keep: bool) -> None:
        self._keep_spare = keep
        if keep and self._spare is None:
            self._spare = asyncio.create_task(self.start())
        elif not keep and self._spare is not None:
            ending = asyncio.create_task(self._end(self._spare))
            self._endings.add(ending)
            ending.add_done_callback(self._endings.discard)
            self._spare = None

    async def take(self) -> Worker:
        """The next spare starts now: a load uses one core, and computing will use them all."""
        spare, self._spare = self._spare, None
        self.keep_spare(self._keep_spare)
        if spare and not (worker := await spare).death.done():
            return worker
        return await self.start()

    async def start(self) -> Worker:
        if self._closed:
            raise HotseatError(Fault.SHUTTING_DOWN, "The daemon is stopping.")
        worker = await Worker.start(self._command, self._variables())
        self._alive.add(worker)
        worker.death.add_done_callback(lambda _: self._alive.discard(worker))
        return worker

    async def close(self) -> None:
        self._closed = True
        self.keep_spare(False)
        await asyncio.gather(*self._endings, *(worker.end_or_leave() for worker in self._alive))

    @staticmethod
    async def _end(starting: asyncio.Task[Worker]) -> None:
        with suppress(HotseatError):
            await (await starting).end_or_leave()
