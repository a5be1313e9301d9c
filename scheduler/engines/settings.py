"""The settings that every engine shares."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import ByteSize, Field

from scheduler.units import GIB
from scheduler.validation import AnyCase, Seconds, SettingsTable, Size


class ModelSettings(SettingsTable):
    """A `[models.NAME]` table. Each engine adds its own keys in a subclass."""

    engine: Annotated[str, AnyCase] = "llama.cpp"
    name: str | None = Field(None, min_length=1)
    context: int = Field(4096, ge=256, le=1 << 20)
    prompt: Annotated[str, AnyCase] = "chat"
    instruction: str | None = None
    idle_unload: Seconds = 30 * 60
    footprint: Size | None = None
    threads: int | None = Field(None, ge=1, le=512)

    @property
    def fixes_idle_time(self) -> bool:
        """If it does not, a request's `keep_alive` can make that longer."""
        return "idle_unload" in self.model_fields_set

    @property
    def hub_source(self) -> str | None:
        """The `hf:` file that hotseat has to download for it, if any."""
        return None

    def beside(self, config: Path) -> Self:
        """With its relative paths starting at the settings file."""
        return self


class SnapshotSettings(SettingsTable):
    enabled: bool = True
    size: Size = ByteSize(4 * GIB)
    writes_per_day: Size = ByteSize(20 * GIB)
    expire: Seconds = 7 * 24 * 3600


def ollama_name(name: str) -> str:
    """As Ollama compares names."""
    name = name.strip().lower().removesuffix(":local").rpartition("://")[2]
    name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
    name = re.sub(r":\s+", ":", name)
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
