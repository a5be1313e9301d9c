"""The settings of a model in llama.cpp."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator

from scheduler import places
from scheduler.engines.settings import ModelSettings


class LlamaCppModelSettings(ModelSettings):
    """A `[models.NAME]` table with `engine = "llama.cpp"`, or with no `engine`."""

    source: str = Field("", validate_default=True)

    @field_validator("source")
    @classmethod
    def _names_a_file(cls, source: str) -> str:
        if not source:
            raise ValueError('`source` is required, unless engine = "ollama"')
        if source.startswith("hf:") and (
            source.count("/") < 2 or {"", ".."} & set(source[3:].split("/"))
        ):
            raise ValueError("write a Hugging Face source as hf:OWNER/REPOSITORY/FILE.gguf")
        return source

    @property
    def hub_source(self) -> str | None:
        return self.source if self.source.startswith("hf:") else None

    def beside(self, config: Path) -> Self:
        source = self.hub_source or str(places.beside(config, self.source))
        return self.model_copy(update={"source": source})
