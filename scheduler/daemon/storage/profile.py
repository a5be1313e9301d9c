"""What `hotseat profile` has measured on this machine, and its file."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from scheduler.aliases import Json
from scheduler.core.costs import Costs
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint

log = logging.getLogger(__name__)

FILE_NAME = "profile.json"

Positive = Annotated[float, Field(ge=1e-9, le=1e9)]
Seconds = Annotated[float, Field(ge=0, le=1e9)]


class MeasuredModel(BaseModel):
    """None is for what a model cannot do, or what could not be had."""

    model_config = ConfigDict(extra="forbid")

    identity: str
    context: int
    cold_load_s: Positive | None
    no_cold_load_because: str | None
    load_s: Positive
    unload_s: Seconds
    footprint: Footprint | None
    prefill_tokens_per_s: Positive | None = None
    decode_tokens_per_s: Positive | None = None
    judgment_s: Seconds | None = None
    judgment_tokens: int | None = None
    fits_beside_generator: bool | None = None
    does_not_fit_because: Json | None = None

    def costs(self, measured_at_s: float) -> Costs:
        rates = self.prefill_tokens_per_s, self.decode_tokens_per_s
        return Costs(
            self.load_s, self.unload_s, *rates, peak=self.footprint, peak_at_s=measured_at_s
        )


class MachineProfile(BaseModel):
    """Version 1 is the simulator's own: one pair's costs, in TOML."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[2]
    measured_at_s: float
    generator: str | None
    judge: str | None
    models: dict[str, MeasuredModel]
    unmeasured: dict[str, str]  # why

    def write(self, state_dir: Path) -> Path:
        path = state_dir / FILE_NAME
        partial = path.with_suffix(".partial")
        try:
            partial.write_text(self.model_dump_json(indent=2), "utf-8")
            return partial.replace(path)
        except OSError as error:
            raise HotseatError(Fault.STORAGE, f"Cannot write {path}: {error.strerror}.") from None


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
        (name, model.identity): model.costs(profile.measured_at_s)
        for name, model in profile.models.items()
    }
