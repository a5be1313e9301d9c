"""What the daemon needs of an engine, and what passes between them."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from scheduler.core.tasks import Usage
from scheduler.errors import HotseatError
from scheduler.judging.prompt import Prompt
from scheduler.judging.reads import Read, Reading
from scheduler.memory.sample import Footprint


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
class Generate:
    prompt: Prompt
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None: no log-probabilities at all
    schema: Mapping[str, Any] | None = None


Work = Read | Generate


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


@dataclass(frozen=True, slots=True)
class Suspended:
    """The call has paused, and waits for `resume`."""


FinishReason = Literal["stop", "length"]
Outcome = Reading | FinishReason


@dataclass(frozen=True, slots=True)
class Done:
    outcome: Outcome


CallEvent = Step | Suspended | Done


@dataclass(frozen=True, slots=True)
class Traits:
    most_labels: int
    can_pause: bool
    reuses_prefixes: bool


@dataclass(frozen=True, slots=True)
class Weights:
    """A model that is ready to load."""

    identity: str  # changes whenever measured costs stop being true
    estimate_bytes: int
    working_bytes: int = 0


class Engine(Protocol):
    """One model. Every failure is a HotseatError."""

    traits: Traits

    async def prepare(self) -> Weights:
        """Downloads and checks the model without loading it. Cheap when nothing has changed."""

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """Returns the seconds that such a load takes. `unload` follows a failed one too."""

    async def unload(self) -> None:
        """Returns once the memory is back."""

    def footprint(self) -> Footprint | None: ...

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        """Ends with Done or an error, and only when the model has stopped computing."""

    def pause(self, call_id: int) -> None: ...

    def resume(self, call_id: int) -> None: ...

    def stop(self, call_id: int) -> None: ...

    def status(self) -> dict[str, Any]: ...


class Engines(Protocol):
    """Every model's engine, and what they share."""

    by_model: Mapping[str, Engine]

    def keep_spare(self, keep: bool) -> None: ...

    def tidy(self) -> None:
        """Housekeeping that may block."""

    async def close(self) -> None: ...
