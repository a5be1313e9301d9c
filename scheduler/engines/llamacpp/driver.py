"""One model in llama.cpp. Loading starts a worker; unloading is that worker's end."""

import logging
import os
import platform
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

import xxhash

from scheduler.aliases import Json
from scheduler.core.models import ModelFacts, ModelKind
from scheduler.engines.child.messages import NO_CALL
from scheduler.engines.child.worker import Worker, WorkerPool
from scheduler.engines.llamacpp import messages
from scheduler.engines.llamacpp.inspection import Inspection, file_state
from scheduler.engines.llamacpp.model_file import INODES, FileState, ModelFile, Stamp, stamp
from scheduler.engines.llamacpp.settings import LlamaCppModelSettings
from scheduler.engines.prefixes.choice import PrefixChooser, RecentPrompts, Seen
from scheduler.engines.protocol import Driver, Engine
from scheduler.engines.work import Call, CallEvent, Done, Embed, LoadOnly, Order, Work
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint

log = logging.getLogger(__name__)

LOST_TEMPLATE = (
    "The source of {} is one of Ollama's blobs. Its Modelfile's template, system prompt and "
    "parameters are not in that file, so its answers and probabilities may differ from Ollama's. "
    'To keep them, use engine = "ollama".'
)
REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python==0.3.38"


class LlamaCppDriver(Driver):
    """Drives one model's worker."""

    def __init__(
        self, name: str, settings: LlamaCppModelSettings, engine: Engine, workers: WorkerPool
    ) -> None:
        super().__init__(name, settings)
        self._workers = workers
        self._snapshots, self._sensor = engine.settings.snapshot_folder(), engine.sensor
        command = messages.Inspect(settings.source, settings.context)
        self._inspection = Inspection(command, workers, self._snapshots.path, engine.stall_s)
        self._real_name = Path(os.path.realpath(settings.source)).name
        self._header: messages.Inspected | None = None
        self._opened: messages.Opened | None = None
        self._worker: Worker | None = None
        self._mapped: tuple[ModelFile, Stamp] | None = None  # with its inodes
        self._on_lost: Callable[[HotseatError], None] = lambda error: None
        self._recent = RecentPrompts()

    async def prepare(self) -> ModelFacts:
        state = self._header and await file_state(self._header.file)
        # A worker keeps the weights that it has mapped, wherever their file goes.
        if not (state is FileState.SAME or (state is FileState.AWAY and self._pid)):
            await self._inspect()
        header = self._header
        assert header
        return self._facts(
            header.weights_bytes + header.cache_bytes + header.other_bytes,
            ModelKind.EMBEDS if header.embeds else ModelKind.GENERATES,
            working_bytes=2 * header.cache_bytes,
            prompt_cache_bytes=header.holds_bytes,
            identity=self._identity(header),
            fingerprint=header.file.fingerprints[0],
        )

    def check(self, work: Work) -> None:
        assert self._header
        if not isinstance(work, LoadOnly) and isinstance(work, Embed) != self._header.embeds:
            cannot = "generate or judge" if self._header.embeds else "embed"
            raise HotseatError(Fault.UNSUPPORTED, f"{self.name} cannot {cannot}.")

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """Of the file as it was last prepared, and so admitted. The worker refuses any other."""
        header, started_s = self._header, time.monotonic()
        assert header
        await self.unload()  # an earlier worker may still be stuck
        self._on_lost = on_lost
        self._worker = worker = await self._workers.take()
        prefixes = PrefixChooser(self._identity(header), self._snapshots, self._recent)
        command = messages.OpenModel(
            header.file, self.context, self.settings.threads, prefixes, header.holds_bytes
        )
        opened = await anext(worker.ask(NO_CALL, command))
        assert isinstance(opened, messages.Opened)
        self._mapped = header.file, stamp(header.file.path)[INODES]
        self._opened, worker.on_death = opened, on_lost
        return time.monotonic() - started_s - opened.check_s

    async def unload(self) -> None:
        if worker := self._worker:
            try:
                await worker.end()
            except HotseatError:
                worker.on_death = self._on_lost
                raise
            self._worker = None

    def footprint(self) -> Footprint | None:
        if self._pid is None or self._header is None:
            return None
        return self._sensor.footprint(self._pid, self._header.weights_bytes)

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        assert self._worker
        return self._follow(self._worker, call.id, self._worker.ask(call.id, call))

    def order(self, order: Order) -> None:
        if self._worker:
            self._worker.send(order)

    def status(self) -> Json:
        snapshots = "on" if self._snapshots.size_bytes else "off"
        if self._opened and not self._opened.restores_match:
            snapshots = "off: a restored prefix did not match a cold run"
        return {
            "pid": self._pid,
            "device": self._header and self._header.device,
            "snapshots": snapshots,
            "warning": self._warning,
            "download": self._inspection.download and asdict(self._inspection.download),
        }

    def gpu_advice(self, has_metal: bool) -> str:
        if has_metal and platform.machine() != "arm64":
            return "This Python runs under Rosetta. Install hotseat with an arm64 Python."
        return f"Run: CMAKE_ARGS=-DGGML_{'METAL' if has_metal else 'CUDA'}=on {REBUILD}"

    @property
    def _warning(self) -> str | None:
        is_blob = re.fullmatch(r"sha256-[0-9a-f]{64}", self._real_name)
        has_template = self._header is not None and not self._header.embeds
        return LOST_TEMPLATE.format(self.name) if is_blob and has_template else None

    @property
    def _pid(self) -> int | None:
        return self._worker.pid if self._worker and not self._worker.death.done() else None

    async def _follow(
        self, worker: Worker, call_id: int, reports: AsyncIterator[object]
    ) -> AsyncIterator[CallEvent]:
        try:
            async for report in reports:
                if isinstance(report, Seen):
                    self._recent.add(report)
                    continue
                assert isinstance(report, CallEvent)
                if isinstance(report, Done) and await self._is_overwritten():
                    await self._discard(worker)
                yield report
                if isinstance(report, Done):
                    return
        finally:
            worker.forget(call_id)

    async def _is_overwritten(self) -> bool:
        """A file renamed into its place leaves mapped weights alone; a copy changes them."""
        assert self._mapped
        file, inodes = self._mapped
        has_changed = await file_state(file) is FileState.CHANGED
        return has_changed and not set(inodes).isdisjoint(stamp(file.path)[INODES])

    async def _discard(self, worker: Worker) -> NoReturn:
        message = f"The file of {self.name} was overwritten while in use. The next job reloads it."
        error, on_lost = HotseatError(Fault.WORKER_DIED, message), worker.on_death
        if on_lost:  # or else it is on its way out already
            await self.unload()
            on_lost(error)
        raise error

    async def _inspect(self) -> None:
        try:
            header = await self._inspection.result()
        except HotseatError as error:
            raise HotseatError(Fault.BAD_MODEL_FILE, f"Model {self.name}: {error}") from None
        if header != self._header:
            self._header, self.file, self._recent = header, header.file.path, RecentPrompts()
            if warning := self._warning:
                log.warning("%s", warning)

    def _identity(self, header: messages.Inspected) -> str:
        """Everything that a snapshot or a cost depends on. Hashing the weights takes too long."""
        facts = (header.file.first_stamp, header.build, self.context)
        return xxhash.xxh3_64_hexdigest(repr(facts).encode())
