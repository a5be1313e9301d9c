"""What the daemon needs of an engine, and what passes between them."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from scheduler.core.events import Kind
from scheduler.core.tasks import Usage
from scheduler.errors import HotseatError
from scheduler.judging.prompt import Prompt
from scheduler.judging.reads import Read, Reading
from scheduler.memory.sample import Footprint

if TYPE_CHECKING:  # a worker imports this module, and has no use for the settings' libraries
    from scheduler.settings import ModelSettings

# On every request to Ollama, so that a hotseat which receives one knows that it is not Ollama.
UPSTREAM_MARK = "x-hotseat-upstream"
# A change of any of these reloads a model in Ollama, so the settings decide them, and no request.
RUNNER_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread")
NO_PROMPT = Prompt(())


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 1
    top_p: float = 1
    top_k: int = 0
    min_p: float = 0
    repeat_penalty: float = 1
    frequency_penalty: float = 0
    presence_penalty: float = 0
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Original:
    """A request in Ollama's format, which Ollama gets as it came."""

    path: str
    body: Mapping[str, Any]
    unread: tuple[str, ...]  # what it asks for that the typed fields do not carry


@dataclass(frozen=True, slots=True)
class Generate:
    prompt: Prompt
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None: no log-probabilities at all
    schema: Mapping[str, Any] | None = None
    original: Original | None = None
    is_streamed: bool = True  # False: nobody reads its text before the end


@dataclass(frozen=True, slots=True)
class Embed:
    prompt: Prompt  # a message for each text
    truncate: bool
    dimensions: int | None
    original: Original


@dataclass(frozen=True, slots=True)
class Warm:
    """Asks only that the model be resident. It never reaches an engine."""

    prompt: Prompt = NO_PROMPT


Work = Read | Generate | Embed | Warm


@dataclass(frozen=True, slots=True)
class Call:
    id: int
    job: str
    work: Work
    more_follow: bool = False  # its job has further reads waiting for this model


@dataclass(frozen=True, slots=True)
class TokenOdds:
    piece: bytes
    log_probability: float
    top: tuple["TokenOdds", ...] = ()


@dataclass(frozen=True, slots=True)
class Step:
    """A short piece of work is done. The usage is the call's so far."""

    usage: Usage
    text: str = ""
    odds: tuple[TokenOdds, ...] = ()
    thinking: str = ""
    chunk: Mapping[str, Any] | None = None  # in place of those: Ollama's reply to an Original


@dataclass(frozen=True, slots=True)
class Suspended:
    """The call has paused, and waits for `resume`."""


@dataclass(frozen=True, slots=True)
class Vectors:
    embeddings: list[list[float]]


FinishReason = Literal["stop", "length"]
Outcome = Reading | Vectors | FinishReason


@dataclass(frozen=True, slots=True)
class Done:
    outcome: Outcome


CallEvent = Step | Suspended | Done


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
    kind: Kind = Kind.GENERATES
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

    def status(self) -> dict[str, Any]: ...
