"""What the daemon needs of an engine, and what passes between them."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from scheduler.aliases import Json
from scheduler.core.events import ModelKind
from scheduler.engines.work import Call, CallEvent, Work
from scheduler.errors import HotseatError
from scheduler.memory.sample import Footprint

if TYPE_CHECKING:  # a worker imports this module, and has no use for the settings' libraries
    from scheduler.settings import ModelSettings

# On every request to Ollama, so that a hotseat which receives one knows that it is not Ollama.
UPSTREAM_MARK = "x-hotseat-upstream"
# A change of any of these reloads a model in Ollama, so the settings decide them, and no request.
RUNNER_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread")


@dataclass(frozen=True, slots=True)
class Traits:
    most_labels: int
    can_pause: bool
    prompts_kept: int  # how many recent prompts a new one can share its start with
    is_shared: bool = False  # others load and evict it too; it is there if it has a footprint


@dataclass(frozen=True, slots=True)
class Weights:
    """A model that is ready to load."""

    identity: str  # changes whenever measured costs stop being true
    fingerprint: str  # changes only with the weights themselves
    estimate_bytes: int
    working_bytes: int = 0
    kind: ModelKind = ModelKind.GENERATES
    fills_a_cache: bool = False
    file: Path | None = None  # where the engine itself reads the weights from


class Engine(Protocol):
    """One model. Every failure is a HotseatError."""

    traits: Traits
    settings: "ModelSettings"

    async def prepare(self) -> Weights:
        """Downloads and checks the model without loading it. Cheap when nothing has changed."""

    def check(self, work: Work) -> None:
        """Refuses, before any load, work that this prepared model cannot do."""

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """Returns the seconds that such a load takes. `unload` follows a failed one too."""

    async def unload(self) -> None:
        """Returns once the memory is back, and fails if it does not come back."""

    def footprint(self) -> Footprint | None: ...

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        """Ends with Done or an error, and only when the model has stopped computing."""

    def pause(self, call_id: int) -> None: ...

    def resume(self, call_id: int) -> None: ...

    def stop(self, call_id: int) -> None: ...

    def status(self) -> Json: ...
