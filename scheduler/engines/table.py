"""Every engine is a row of `ENGINES`. Other code asks for its traits, never for its name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from scheduler import places
from scheduler.engines.llamacpp.settings import LlamaCppModelSettings
from scheduler.engines.ollama.settings import OllamaModelSettings, OllamaSettings
from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.engines.settings import ModelSettings, SnapshotSettings
from scheduler.validation import SettingsTable

# Only a model's file that changes under a waiting job makes the other engines ask for another try.
WAIT_WITHOUT_OLLAMA_S = 60


@dataclass(frozen=True, slots=True)
class EngineRow:
    """An engine's classes, and then its traits: what it can do."""

    engine: str  # its `Engine` class, which is imported only if the settings use it
    settings: type[ModelSettings]
    most_labels: int  # that one read can tell apart
    prompts_kept: int  # how many recent prompts a new one can share its start with
    can_pause: bool = False
    shows_hidden: bool = False
    is_shared: bool = False  # with other programs, so it lists, loads and evicts models by itself


ENGINES = {
    "llama.cpp": EngineRow(
        "scheduler.engines.llamacpp.engine:LlamaCpp",
        LlamaCppModelSettings,
        most_labels=255,
        prompts_kept=16,
        can_pause=True,
        shows_hidden=True,
    ),
    "ollama": EngineRow(
        "scheduler.engines.ollama.engine:Ollama",
        OllamaModelSettings,
        # Blanks and quotes take some of its 20 likeliest tokens. 16 groups of 16 hold 255 options.
        most_labels=16,
        prompts_kept=1,
        is_shared=True,
    ),
}


def _in_its_engines_type(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    engine = str(table.get("engine", ModelSettings().engine)).strip().lower()
    if engine not in ENGINES:
        raise ValueError(f"unknown engine {engine!r}; there are {', '.join(ENGINES)}")
    own = ENGINES[engine].settings
    for name, row in ENGINES.items():
        if misplaced := (table.keys() & row.settings.model_fields) - own.model_fields.keys():
            raise ValueError(f'`{misplaced.pop()}` is for engine = "{name}"')
    return own.model_validate(table)


class EngineSettings(SettingsTable):
    """The part of the settings that engines read."""

    state_dir: Path = Field(default_factory=places.default_state_dir)
    models: dict[str, Annotated[ModelSettings, BeforeValidator(_in_its_engines_type)]] = Field({})
    ollama: OllamaSettings | None = Field(None, validate_default=True)
    snapshots: SnapshotSettings = SnapshotSettings()

    @field_validator("ollama")
    @classmethod
    def _is_implied(cls, given: OllamaSettings | None, info: ValidationInfo) -> Any:
        is_needed = any(model.engine == "ollama" for model in info.data.get("models", {}).values())
        return given or (OllamaSettings() if is_needed else None)

    def engines_in_use(self) -> set[str]:
        """An `[ollama]` table alone is enough to serve all of Ollama's models."""
        of_models = {model.engine for model in self.models.values()}
        return of_models | {"ollama"} if self.ollama else of_models

    @property
    def engine_wait_s(self) -> float:
        """How long a job waits for an engine that is away."""
        return self.ollama.wait if self.ollama else WAIT_WITHOUT_OLLAMA_S

    def snapshot_folder(self) -> SnapshotFolder:
        chosen, path = self.snapshots, self.state_dir / "snapshots"
        size_bytes = chosen.size if chosen.enabled else 0
        return SnapshotFolder(path, size_bytes, chosen.expire, chosen.writes_per_day)
