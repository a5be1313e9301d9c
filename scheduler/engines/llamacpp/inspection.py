"""Has a worker fetch a model and read its header, once for each file, context and library."""

import asyncio
import importlib.util
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import xxhash
from pydantic import TypeAdapter

from scheduler.engines.child.messages import NO_CALL, Downloading
from scheduler.engines.child.worker import WorkerPool
from scheduler.engines.llamacpp import messages
from scheduler.errors import Fault, HotseatError
from scheduler.retrying import retry


@dataclass(frozen=True, slots=True)
class StoredHeader:
    version: Literal[1]
    stamps: tuple[tuple[int, ...], ...]
    inspected: messages.Inspected


STORED_HEADER = TypeAdapter(StoredHeader)


def stamp(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class Inspection:
    """Gets one model's header: from an earlier record, or else from a worker."""

    def __init__(
        self, command: messages.Inspect, workers: WorkerPool, folder: Path, stall_s: float
    ) -> None:
        self.download: Downloading | None = None
        self._command, self._workers, self._stall_s = command, workers, stall_s
        self._record = folder / f"{xxhash.xxh3_64_hexdigest(ascii(command).encode())}.header"

    async def result(self) -> messages.Inspected:
        with suppress(OSError, ValueError):
            record = STORED_HEADER.validate_json(self._record.read_bytes())
            if record.stamps == _stamps(record.inspected.path):
                return record.inspected
        # A bad file can crash or stall the library, but a worker may also be struck by chance.
        found = await retry(self._ask, lambda error: error.fault is not Fault.BAD_MODEL_FILE, 0, 2)
        with suppress(OSError, ValueError):
            self._record.write_bytes(
                STORED_HEADER.dump_json(StoredHeader(1, _stamps(found.path), found))
            )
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
            await worker.end()


def _stamps(model: Path) -> tuple[tuple[int, ...], ...]:
    """Installing the library, or hotseat, again changes its files' stamps."""
    library = importlib.util.find_spec("llama_cpp")
    return tuple(
        map(stamp, (model, Path(library.origin or "") if library else model, Path(__file__)))
    )
