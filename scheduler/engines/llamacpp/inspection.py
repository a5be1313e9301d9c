"""Has a worker fetch a model and read its header, once for each file, context and library."""

import asyncio
import importlib.util
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import xxhash
from pydantic import TypeAdapter

from scheduler.engines.child.messages import NO_CALL, Downloading
from scheduler.engines.child.worker import WorkerPool
from scheduler.engines.llamacpp import messages
from scheduler.engines.llamacpp.model_file import FileState, ModelFile, Stamp, check_readable, stamp
from scheduler.errors import Fault, HotseatError
from scheduler.retrying import retry

# How long a failure answers for further tries, each of which would start a worker.
RETRY_AFTER_S = 1
RETRY_DAMAGED_AFTER_S = 30  # or as soon as the file changes


@dataclass(frozen=True, slots=True)
class StoredHeader:
    version: Literal[2]
    installation: tuple[Stamp, ...]
    inspected: messages.Inspected


STORED_HEADER = TypeAdapter(StoredHeader)


class Inspection:
    """Gets one model's header: from an earlier record, or else from a worker."""

    def __init__(
        self, command: messages.Inspect, workers: WorkerPool, folder: Path, stall_s: float
    ) -> None:
        self.download: Downloading | None = None
        self._command, self._workers, self._stall_s = command, workers, stall_s
        self._record = folder / f"{xxhash.xxh3_64_hexdigest(ascii(command).encode())}.header"
        self._source = Path(command.source)
        self._finding: asyncio.Task[messages.Inspected] | None = None
        self._failed_on: Stamp = ()
        self._retry_at_s = 0.0

    async def result(self) -> messages.Inspected:
        """All who ask meanwhile share one try, which goes on if they leave."""
        is_due = time.monotonic() >= self._retry_at_s or stamp(self._source) != self._failed_on
        if self._finding is None or (self._finding.done() and is_due):
            self._finding = asyncio.create_task(self._find())
            self._finding.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(self._finding)
        except HotseatError as error:  # raised again and again, its traceback would keep growing
            raise HotseatError(error.fault, error.message) from error.with_traceback(None)

    async def _find(self) -> messages.Inspected:
        before, self._retry_at_s = stamp(self._source), 0
        if not self._command.source.startswith("hf:"):
            await asyncio.to_thread(check_readable, self._source)
        try:
            return await self._recall_or_ask()
        except HotseatError as error:
            is_damaged = error.fault is Fault.BAD_MODEL_FILE and () != before == stamp(self._source)
            wait_s = RETRY_DAMAGED_AFTER_S if is_damaged else RETRY_AFTER_S
            self._failed_on, self._retry_at_s = before, time.monotonic() + wait_s
            raise

    async def _recall_or_ask(self) -> messages.Inspected:
        known = None
        with suppress(OSError, ValueError):
            record = STORED_HEADER.validate_json(self._record.read_bytes())
            if await file_state(record.inspected.file) is FileState.SAME:
                if record.installation == _installation():
                    return record.inspected
                known = record.inspected.file
        # A bad file can crash or stall the library, but a worker may also be struck by chance.
        found = await retry(self._ask, lambda error: error.fault is not Fault.BAD_MODEL_FILE, 0, 2)
        if known and (known.path, known.fingerprints) == (found.file.path, found.file.fingerprints):
            found = replace(found, file=known)
        with suppress(OSError, ValueError):
            record = StoredHeader(2, _installation(), found)
            self._record.write_bytes(STORED_HEADER.dump_json(record))
        return found

    async def _ask(self) -> messages.Inspected:
        worker = await self._workers.start()
        try:
            reports = worker.ask(NO_CALL, self._command)
            while True:
                async with asyncio.timeout(self._stall_s):
                    report = await anext(reports)
                if isinstance(report, messages.Inspected):
                    return report
                assert isinstance(report, Downloading)
                self.download = report
        except TimeoutError:
            message = f"its worker was silent for {self._stall_s:.0f} s (`limits.stall`)."
            raise HotseatError(Fault.STALLED, message) from None
        finally:
            self.download = None
            await worker.end_or_leave()


def _installation() -> tuple[Stamp, ...]:
    """Installing the library, or hotseat, again changes its files' stamps."""
    library = importlib.util.find_spec("llama_cpp")
    return stamp(Path(__file__)), stamp(Path(library.origin or "")) if library else ()


async def file_state(file: ModelFile) -> FileState:
    """With no reading on the event loop."""
    if stamp(file.path) == file.first_stamp:
        return FileState.SAME
    return await asyncio.to_thread(file.state)
