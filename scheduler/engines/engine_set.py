"""Builds the engines that the settings use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from scheduler.engines.protocol import Driver, Engine
from scheduler.engines.table import ENGINES, EngineSettings
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor

if TYPE_CHECKING:  # its HTTP client is a tenth of the daemon's memory and start-up
    from scheduler.engines.ollama.engine import Ollama


class EngineSet:
    """The engines in use, as one."""

    def __init__(self, settings: EngineSettings, sensor: Sensor, stall_s: float) -> None:
        self.snapshots = settings.snapshot_folder()
        self.snapshots.create()
        by_name: dict[str, Engine] = {
            name: resolve_name(ENGINES[name].engine)(settings, sensor, stall_s)
            for name in settings.engines_in_use()
        }
        self._engines = list(by_name.values())
        self.drivers = [
            by_name[one.engine].driver(name, one) for name, one in settings.models.items()
        ]
        self.ollama = cast("Ollama | None", by_name.get("ollama"))  # for the routes that it answers

    def start(self) -> None:
        for engine in self._engines:
            engine.start()
        self.keep_spare(True)

    async def discover(self, name: str) -> Driver | None:
        for engine in self._engines:
            if driver := await engine.discover(name):
                return driver
        return None

    async def left_loaded(self) -> list[str]:
        return [name for engine in self._engines for name in await engine.left_loaded()]

    def foreign_models(self) -> dict[str, Footprint]:
        return dict(pair for engine in self._engines for pair in engine.foreign_models().items())

    def keep_spare(self, keep: bool) -> None:
        for engine in self._engines:
            engine.keep_spare(keep)

    async def close(self) -> None:
        for engine in self._engines:
            await engine.close()
