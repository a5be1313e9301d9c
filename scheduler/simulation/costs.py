"""A cost profile: what a pair of models costs on one machine."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from scheduler.daemon.storage.profile import MachineProfile, ModelCosts, Positive
from scheduler.errors import invalid
from scheduler.validation import problems


class CostProfile(BaseModel):
    """What the simulator's generator and judge cost."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[1]
    description: str = ""
    generator: str
    judge: str
    together_slowdown: Positive | None = None
    models: dict[str, ModelCosts]

    @model_validator(mode="after")
    def _has_its_pair(self) -> Self:
        if self.generator == self.judge or not {self.generator, self.judge} <= self.models.keys():
            raise ValueError("the generator and the judge must be two of the [models] tables")
        if not all(model.prefill_tokens_per_s for model in self.models.values()):
            raise ValueError("each model needs a `prefill_tokens_per_s`")
        return self

    def switch_s(self, leaving: str, coming: str) -> float:
        if leaving == coming:
            return 0
        return self.models[leaving].unload_s + self.models[coming].load_s


def load_profile(name: str) -> CostProfile:
    """A ready profile by its name, or a file or folder by its path."""
    folders = (files("scheduler") / "profiles").iterdir()
    ready = {folder.name: folder for folder in folders if (folder / "costs.toml").is_file()}
    source = ready.get(name) or Path(name)
    try:
        text = (source / "costs.toml" if source.is_dir() else source).read_text("utf-8-sig")
        if name.endswith(".json"):
            return _pair(MachineProfile.model_validate_json(text))
        return CostProfile.model_validate(tomllib.loads(text))
    except ValidationError as error:
        reason = "; ".join(problems(error))
    except (OSError, ValueError) as error:
        reason = (
            f"{error}. The ready profiles are {', '.join(ready)}, measured and, after "
            "`hotseat profile`, profiled"
        )
    raise invalid(f"Cannot use the profile {name}: {reason}.")


def _pair(machine: MachineProfile) -> CostProfile:
    roles = {"generator": machine.generator, "judge": machine.judge}
    models = {name: model for name, model in machine.models.items() if name in roles.values()}
    if len(models) < 2:
        raise ValueError("it does not measure both a generator and a judge")
    return CostProfile(version=1, description="profiled here", models=models, **roles)
