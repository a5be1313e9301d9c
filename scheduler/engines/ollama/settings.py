"""The settings of Ollama, and of a model in it."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from scheduler.engines.settings import ModelSettings
from scheduler.validation import Seconds, SettingsTable, loopback

RunnerOption = Literal["num_batch", "num_gpu", "main_gpu", "use_mmap", "draft_num_predict"]


class OllamaModelSettings(ModelSettings):
    """A `[models.NAME]` table with `engine = "ollama"`."""

    options: dict[RunnerOption, int | bool] = Field({})

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if not self.name:
            raise ValueError("a model in Ollama needs its `name` there")
        return self


class OllamaSettings(SettingsTable):
    """The `[ollama]` table."""

    url: str = "http://127.0.0.1:11434"
    wait: Seconds = 180

    @field_validator("url")
    @classmethod
    def _is_on_this_machine(cls, url: str) -> str:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme != "http" or parts.path.strip("/"):
            raise ValueError('must look like "http://127.0.0.1:11434"')
        address = parts.netloc if parts.port else f"{parts.netloc}:11434"
        loopback(address)
        return f"http://{address}"
