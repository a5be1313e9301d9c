"""What `hotseat profile` has measured on this machine, and its file."""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from scheduler.aliases import Json
from scheduler.core.costs import Costs
from scheduler.errors import Fault, HotseatError
from scheduler.files import write_atomically
from scheduler.memory.sample import Footprint

log = logging.getLogger(__name__)

FILE_NAME = "profile.json"

Positive = Annotated[float, Field(ge=1e-9, le=1e9)]
Duration = Annotated[float, Field(ge=0, le=1e9)]


class ModelCosts(BaseModel):
    """A model's times and rates, in this file and in the simulator's."""

    model_config = ConfigDict(extra="forbid")

    load_s: Positive
    unload_s: Duration = 0
    prefill_tokens_per_s: Positive | None = None
    decode_tokens_per_s: Positive | None = None

    def costs(self, **more: Any) -> Costs:
        rates = self.prefill_tokens_per_s, self.decode_tokens_per_s
        return Costs(self.load_s, self.unload_s, *rates, **more)


class MeasuredModel(ModelCosts):
    """None is for what a model cannot do, or what could not be had."""

    identity: str
    context: int
    cold_load_s: Positive | None
    no_cold_load_because: str | None
    footprint: Footprint | None
    judgment_s: Duration | None = None
    judgment_tokens: int | None = None
    fits_beside_generator: bool | None = None
    does_not_fit_because: Json | None = None


class MachineProfile(BaseModel):
    """The contents of `profile.json`. Its version is 2, as 1 is the simulator's TOML file."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[2]
    measured_at_s: float
    generator: str | None
    judge: str | None
    models: dict[str, MeasuredModel]
    unmeasured: dict[str, str]  # why

    def write(self, state_dir: Path) -> Path:
        try:
            write_atomically(path := state_dir / FILE_NAME, self.model_dump_json(indent=2))
        except OSError as error:
            raise HotseatError(Fault.STORAGE, f"Cannot write {path}: {error.strerror}.") from None
        return path


def profiled_costs(state_dir: Path) -> dict[tuple[str, str], Costs]:
    """By model and identity. The daemon can learn without them, so a bad file does not stop it."""
    path = state_dir / FILE_NAME
    try:
        profile = MachineProfile.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        log.warning("%s is damaged or of a newer format; run `hotseat profile` again", path)
        return {}
    return {
        (name, model.identity): model.costs(peak=model.footprint, peak_at_s=profile.measured_at_s)
        for name, model in profile.models.items()
    }
