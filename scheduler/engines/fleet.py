"""Builds the engines that the settings ask for."""

from collections.abc import Mapping

from scheduler.engines.llamacpp.engine import LlamaCppEngine
from scheduler.engines.llamacpp.process import WORKER_COMMAND, Workers
from scheduler.engines.llamacpp.snapshots import SnapshotFolder
from scheduler.engines.protocol import Engine
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings


def snapshot_folder(settings: Settings) -> SnapshotFolder:
    chosen = settings.snapshots
    size_bytes = chosen.size if chosen.enabled else 0
    return SnapshotFolder(settings.state_dir / "snapshots", size_bytes, chosen.expire)


class Fleet:
    def __init__(
        self, settings: Settings, sensor: Sensor, worker_command: tuple[str, ...] = WORKER_COMMAND
    ) -> None:
        self._workers = Workers(worker_command)
        self._snapshots = snapshot_folder(settings)
        self._snapshots.create()
        self.by_model: Mapping[str, Engine] = {
            name: LlamaCppEngine(name, model, self._workers, self._snapshots, sensor)
            for name, model in settings.models.items()
        }

    def keep_spare(self, keep: bool) -> None:
        self._workers.keep_spare(keep and bool(self.by_model))

    def tidy(self) -> None:
        self._snapshots.prune()

    async def close(self) -> None:
        await self._workers.close()
