"""Builds the engines that the settings ask for."""

from typing import TYPE_CHECKING

from scheduler.engines.child.worker import WORKER_COMMAND, Workers
from scheduler.engines.llamacpp.driver import LlamaCppEngine
from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.engines.protocol import Engine
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings, ollama_name

if TYPE_CHECKING:
    from scheduler.engines.ollama.engine import Ollama


def snapshot_folder(settings: Settings) -> SnapshotFolder:
    chosen = settings.snapshots
    size_bytes = chosen.size if chosen.enabled else 0
    return SnapshotFolder(
        settings.state_dir / "snapshots", size_bytes, chosen.expire, chosen.writes_per_day
    )


class Fleet:
    """Every model's engine, and what they share."""

    def __init__(
        self, settings: Settings, sensor: Sensor, worker_command: tuple[str, ...] = WORKER_COMMAND
    ) -> None:
        self._workers = Workers(worker_command)
        self._snapshots = snapshot_folder(settings)
        self._snapshots.create()
        self.ollama: Ollama | None = None
        if settings.ollama:  # its HTTP client is a tenth of the daemon's memory and start-up
            from scheduler.engines.ollama import engine as upstream

            self.ollama = upstream.Ollama(settings.ollama.url, sensor, settings.limits.stall)
        self.by_model: dict[str, Engine] = {
            name: self.ollama.engine(model)
            if self.ollama and model.engine == "ollama"
            else LlamaCppEngine(
                name, model, self._workers, self._snapshots, sensor, settings.limits.stall
            )
            for name, model in settings.models.items()
        }
        self._needs_workers = any(model.source for model in settings.models.values())

    def start(self) -> None:
        self.keep_spare(True)
        if self.ollama:
            self.ollama.start()

    def find(self, name: str) -> str | None:
        """A model goes by its table's name, or by its `name` as Ollama would compare it."""
        if name in self.by_model:
            return name
        for model, engine in self.by_model.items():
            if ollama_name(engine.settings.name or model) == ollama_name(name):
                return model
        return None

    async def discover(self, name: str, context: int) -> None:
        """Gives a model of Ollama's that the settings do not list an engine, under its name."""
        known = self.find(name)
        may_be_ollamas = known is None or self.by_model[known].settings.engine == "ollama"
        if self.ollama and may_be_ollamas:
            own_name = known and self.by_model[known].settings.name
            if engine := await self.ollama.unlisted(own_name or name, context):
                self.by_model[engine.name] = engine

    def strangers(self) -> dict[str, Footprint]:
        return self.ollama.strangers() if self.ollama else {}

    def keep_spare(self, keep: bool) -> None:
        self._workers.keep_spare(keep and self._needs_workers)

    def tidy(self) -> None:
        """Housekeeping that may block."""
        self._snapshots.prune()

    async def close(self) -> None:
        await self._workers.close()
        if self.ollama:
            await self.ollama.close()
