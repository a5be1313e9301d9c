"""One model in llama.cpp. Loading starts a worker; unloading is that worker's end."""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NoReturn

import xxhash

from scheduler.aliases import Json
from scheduler.core.events import ModelKind
from scheduler.engines.child.worker import Worker, Workers
from scheduler.engines.llamacpp import messages
from scheduler.engines.llamacpp.inspection import Inspection, stamp
from scheduler.engines.llamacpp.messages import NO_CALL, Report
from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.engines.protocol import Traits, Weights
from scheduler.engines.work import Call, CallEvent, Done, Embed, Generate, Warm, Work
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor
from scheduler.settings import ModelSettings

RETRY_AFTER_S = 30


class LlamaCppEngine:
    traits = Traits(most_labels=255, can_pause=True, prompts_kept=16)

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        workers: Workers,
        snapshots: SnapshotFolder,
        sensor: Sensor,
        stall_s: float,
    ) -> None:
        self._name = name
        self.settings = settings
        self._workers = workers
        self._snapshots = snapshots
        self._sensor = sensor
        command = messages.Inspect(settings.source, settings.context)
        self._inspection = Inspection(command, workers, snapshots.path, stall_s)
        self._preparing: asyncio.Task[Weights] | None = None
        self._attempt: object = None
        self._file: messages.Inspected | None = None
        self._weights: Weights | None = None
        self._opened: messages.Opened | None = None
        self._worker: Worker | None = None
        self._mapped: tuple[Path, tuple[int, ...]] = Path(), ()
        self._recent: dict[str, array[int]] = {}

    async def prepare(self) -> Weights:
        if self._weights and self._file and self._weights.identity == self._identity(self._file):
            return self._weights
        # A failure stands for a while, unless the file changes.
        attempt = stamp(Path(self.settings.source)), time.monotonic() // RETRY_AFTER_S
        if self._preparing is None or (
            self._preparing.done() and (attempt != self._attempt or not self._preparing.exception())
        ):
            self._attempt = attempt
            self._preparing = asyncio.create_task(self._inspect())
            # Whoever asked may have gone by the time that it fails.
            self._preparing.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(self._preparing)
        except HotseatError as error:  # raised again and again, its traceback would keep growing
            raise HotseatError(error.fault, error.message) from error.with_traceback(None)

    def check(self, work: Work) -> None:
        assert self._file
        if not isinstance(work, Warm) and isinstance(work, Embed) != self._file.embeds:
            cannot = "generate or judge" if self._file.embeds else "embed"
            raise HotseatError(Fault.UNSUPPORTED, f"{self._name} cannot {cannot}.")
        if isinstance(work, Generate | Embed) and work.original and work.original.unread:
            unread = ", ".join(work.original.unread)
            raise HotseatError(
                Fault.UNSUPPORTED,
                f"{unread}: not supported for {self._name}, which runs in llama.cpp.",
            )

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        weights = await self.prepare()  # the file may have changed while its job waited
        assert self._file
        started_s = time.monotonic()
        self._mapped = self._file.path, stamp(self._file.path)
        self._worker = worker = await self._workers.take()
        command = messages.OpenModel(
            self._file.path,
            weights.identity,
            self.settings.context,
            self.settings.threads,
            self._snapshots,
            self._recent,
        )
        opened = await anext(worker.ask(NO_CALL, command))
        assert isinstance(opened, messages.Opened)
        self._opened, worker.on_death = opened, on_lost
        return time.monotonic() - started_s - opened.check_s

    async def unload(self) -> None:
        if worker := self._worker:
            await worker.end()
            self._worker = None

    def footprint(self) -> Footprint | None:
        if self._pid is None or self._file is None:
            return None
        return self._sensor.footprint(self._pid, self._file.weights_bytes)

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        assert self._worker
        return self._follow(self._worker, call.id, self._worker.ask(call.id, call))

    def pause(self, call_id: int) -> None:
        self._send(messages.PauseCall(call_id))

    def resume(self, call_id: int) -> None:
        self._send(messages.ResumeCall(call_id))

    def stop(self, call_id: int) -> None:
        self._send(messages.StopCall(call_id))

    def status(self) -> Json:
        snapshots = "on" if self._snapshots.size_bytes else "off"
        if self._opened and not self._opened.restores_match:
            snapshots = "off: a restored prefix did not match a cold run"
        download = self._inspection.download
        return {
            "pid": self._pid,
            "device": self._file and self._file.device,
            "snapshots": snapshots,
            "download": download
            and {"done_bytes": download.done_bytes, "total_bytes": download.total_bytes},
        }

    @property
    def _pid(self) -> int | None:
        return self._worker.pid if self._worker and not self._worker.listening.done() else None

    def _send(self, command: messages.Command) -> None:
        if self._worker:
            self._worker.send(command)

    async def _follow(
        self, worker: Worker, call_id: int, reports: AsyncIterator[Report]
    ) -> AsyncIterator[CallEvent]:
        try:
            async for report in reports:
                if isinstance(report, messages.Seen):
                    messages.remember(self._recent, report)
                    continue
                assert isinstance(report, CallEvent)
                if isinstance(report, Done) and self._is_overwritten():
                    await self._discard(worker)
                yield report
                if isinstance(report, Done):
                    return
        finally:
            worker.forget(call_id)

    def _is_overwritten(self) -> bool:
        """A file renamed into its place leaves mapped weights alone; a copy changes them."""
        path, then = self._mapped
        now = stamp(path)
        return now[:1] == then[:1] and now[1:3] != then[1:3]

    async def _discard(self, worker: Worker) -> NoReturn:
        message = f"The file of {self._name} was overwritten while in use. The next job reloads it."
        error, on_lost = HotseatError(Fault.WORKER_DIED, message), worker.on_death
        await worker.end()
        if on_lost:
            on_lost(error)
        raise error

    async def _inspect(self) -> Weights:
        try:
            report = await self._inspection.result()
        except HotseatError as error:
            raise HotseatError(Fault.BAD_MODEL_FILE, f"Model {self._name}: {error}") from None
        self._file, self._recent = report, {}
        self._weights = Weights(
            self._identity(report),
            report.fingerprint,
            estimate_bytes=report.weights_bytes + report.cache_bytes + report.other_bytes,
            working_bytes=2 * report.cache_bytes,
            kind=ModelKind.EMBEDS if report.embeds else ModelKind.GENERATES,
            file=report.path,
        )
        return self._weights

    def _identity(self, file: messages.Inspected) -> str:
        """Everything that a snapshot or a cost depends on. Hashing the weights takes too long."""
        facts = (stamp(file.path), file.build, self.settings.context)
        return xxhash.xxh3_64_hexdigest(repr(facts).encode())
