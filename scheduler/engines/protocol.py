"""What an engine has to provide: an `Engine` for what its models share, and a `Driver` for each."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scheduler.aliases import Json
from scheduler.core.models import ModelFacts, ModelKind
from scheduler.engines.settings import ModelSettings
from scheduler.engines.table import ENGINES, EngineSettings
from scheduler.engines.work import Call, CallEvent, LoadWish, Order, Work
from scheduler.errors import HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor

# On every request to Ollama, so that a hotseat which receives one knows that it is not Ollama.
UPSTREAM_MARK = "x-hotseat-upstream"
# A change of any of these reloads a model in Ollama, so no request's value is passed on.
RUNNER_OPTIONS = (
    *("num_ctx", "num_batch", "num_gpu", "main_gpu"),
    *("use_mmap", "num_thread", "draft_num_predict"),
)
JUDGMENTS_PATH = "/v1/systemone"


class Driver(ABC):
    """Loads, runs and unloads one model in its engine. Every failure is a HotseatError."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name, self.settings = name, settings
        self.traits = ENGINES[settings.engine]
        self.context = settings.context
        self.file: Path | None = None  # the weights, where hotseat's own process maps them

    @abstractmethod
    async def prepare(self) -> ModelFacts:
        """Downloads and checks the model without loading it. Cheap when nothing has changed."""

    @abstractmethod
    def check(self, work: Work) -> None:
        """Refuses, before any load, work that this prepared model cannot do."""

    @abstractmethod
    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """Returns the seconds that such a load takes. `unload` follows a failed one too."""

    @abstractmethod
    async def unload(self) -> None:
        """Returns once the memory is back, and fails if it does not come back."""

    @abstractmethod
    def footprint(self) -> Footprint | None:
        """None unless the model is in memory."""

    @abstractmethod
    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        """Ends with Done or an error, and only when the model has stopped computing."""

    @abstractmethod
    def order(self, order: Order) -> None:
        """Takes effect at the end of the call's current step."""

    @abstractmethod
    def status(self) -> Json:
        """At least `pid` and `device`."""

    @abstractmethod
    def gpu_advice(self, has_metal: bool) -> str:
        """What to do if there is a GPU, and the model does not run on it."""

    def memory_advice(self, is_cache_too_large: bool) -> Iterator[str]:
        """For `doctor`, which says whether the machine has room for a full prompt cache."""
        return iter(())

    @property
    def answers_judgments(self) -> bool:
        """True of a prepared model whose engine takes a judgment as it came, as a `Relay`."""
        return False

    def expect_reads(self) -> None:
        """Comes before `prepare`, for a judgment."""

    def facts_as_loaded(self) -> ModelFacts | None:
        """After a load, if that can show more than `prepare` knew."""
        return None

    async def wish(self, wish: LoadWish, check_size: Callable[[int], None]) -> None:
        """Comes before `prepare`. A wish for more memory is checked before it changes anything."""

    def _facts(self, estimate_bytes: int, kind: ModelKind, **more: Any) -> ModelFacts:
        idle_unload_s, stated_bytes = self.settings.idle_unload, self.settings.footprint
        can_pause = self.traits.can_pause and kind is ModelKind.GENERATES
        return ModelFacts(estimate_bytes, idle_unload_s, stated_bytes, kind, can_pause, **more)


@dataclass
class Engine(ABC):
    """What the models of one engine share, such as a server or a pool of workers."""

    settings: EngineSettings
    sensor: Sensor
    stall_s: float

    @abstractmethod
    def driver(self, name: str, settings: Any) -> Driver:
        """For a `[models]` table, which is of the type that the engine's row names."""

    def start(self) -> None:
        """Begins any background work. A command that only checks models never calls this."""

    async def discover(self, name: str) -> Driver | None:
        """For a model that the engine has and the settings do not list."""
        return None

    async def left_loaded(self) -> list[str]:
        """The models that an earlier daemon loaded, and that are still there."""
        return []

    def foreign_models(self) -> dict[str, Footprint]:
        """Those that other programs have loaded, and that are not hotseat's to unload."""
        return {}

    def keep_spare(self, keep: bool) -> None:
        """Whether it may keep a process waiting for the next load."""

    @abstractmethod
    async def close(self) -> None: ...
