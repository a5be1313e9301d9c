"""Settings: a TOML file, overridden by HOTSEAT_* variables."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from scheduler import places
from scheduler.aliases import Json
from scheduler.core.policy import AUTO_NAMES, WAIT_BOUNDS_S, Policy
from scheduler.core.tasks import Priority
from scheduler.engines.settings import ModelSettings, ollama_name
from scheduler.engines.table import ENGINES, EngineSettings
from scheduler.errors import Fault, HotseatError
from scheduler.judging.formats import Format
from scheduler.judging.ready_formats import FORMATS
from scheduler.validation import (
    AnyCase,
    LoopbackAddress,
    Seconds,
    SettingsTable,
    Size,
    from_text,
    loopback,
    nearest_word,
    problems,
)


def _origin(text: str) -> str:
    if not re.fullmatch(r"\*|[a-z*][\w+.*-]*://[^/\s]+", origin := re.sub(r"(?<!/)/$", "", text)):
        raise ValueError(f'{text!r} is not an origin such as "http://localhost:3000" or "app://*"')
    return origin


def _host(text: str) -> str:
    if not (found := re.fullmatch(r"(?:https?://)?([\w.*-]+|\[[\da-f:]+\])(:\d+)?/?", text)):
        raise ValueError(f'{text!r} is not a host name such as "host.docker.internal"')
    return found[1]


CommaSeparated = from_text(lambda text: re.findall(r"[^\s,]+", text))  # as OLLAMA_ORIGINS is
Origin = Annotated[str, AnyCase, AfterValidator(_origin)]
Host = Annotated[str, AnyCase, AfterValidator(_host)]


class FormatSettings(SettingsTable, Format):
    """A `[formats.NAME]` table."""


class MemorySettings(SettingsTable):
    residency: Annotated[Literal["auto", "one"], AnyCase] = "auto"
    budget: Size | None = None
    reserve: Size | None = None


class AuditSettings(SettingsTable):
    enabled: bool = False
    share: float = Field(0.1, gt=0, le=1)
    idle: Seconds = 60
    displace_after: Seconds = math.inf


class LimitSettings(SettingsTable):
    queue: int = Field(20_000, ge=1)
    stall: Seconds = 120
    wait_interactive: Seconds = WAIT_BOUNDS_S[Priority.INTERACTIVE]
    wait_normal: Seconds = WAIT_BOUNDS_S[Priority.NORMAL]
    wait_background: Seconds = WAIT_BOUNDS_S[Priority.BACKGROUND]
    wait_for_model: Seconds = 3600
    keep_results: Seconds = 30 * 24 * 3600


class Settings(BaseSettings, EngineSettings):
    """All of the settings. They do not change while a daemon runs."""

    model_config = SettingsConfigDict(env_prefix="HOTSEAT_", env_nested_delimiter="__", frozen=True)

    socket: Path = Field(default_factory=places.default_socket)
    listen: LoopbackAddress | None = None
    allow_origins: Annotated[list[Origin], NoDecode, CommaSeparated] = Field([])
    allow_hosts: Annotated[list[Host], NoDecode, CommaSeparated] = Field([])
    formats: dict[Annotated[str, AnyCase], FormatSettings] = Field({})
    generator: str | None = None
    judge: str | None = None
    memory: MemorySettings = MemorySettings()
    audits: AuditSettings = AuditSettings()
    limits: LimitSettings = LimitSettings()
    _file: tuple[Path, Json] | None = None  # and the values that it held

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]

    @field_validator("generator", "judge")
    @classmethod
    def _is_a_model(cls, name: str | None, info: ValidationInfo) -> str | None:
        models = info.data.get("models")
        if name is not None and models is not None and name not in models:
            hint = f"; the nearest is {nearest_word(name, list(models))!r}" if models else ""
            raise ValueError(f"there is no [models.{name}] table{hint}")
        return name

    @model_validator(mode="after")
    def _has_no_conflict(self) -> Self:
        if conflict := next(self._conflicts(), None):
            raise ValueError(conflict)
        return self

    def _conflicts(self) -> Iterator[str]:
        for taken in set(AUTO_NAMES) & set(self.models):
            yield f"a model cannot be called {taken!r}: that name means routing"
        for taken in set(FORMATS) & set(self.formats):
            yield f"the format {taken!r} is built in; give yours another name"
        names = [ollama_name(model.name) for model in self.models.values() if model.name]
        for twice in (name for name in names if names.count(name) > 1):
            yield f"two [models] tables have the name {twice!r}"
        for name, model in self.models.items():
            if model.prompt not in self.every_format:
                known = f"there are {', '.join(self.every_format)}"
                yield f"models.{name}.prompt: unknown prompt format {model.prompt!r}; {known}"
        upstream = self.ollama and loopback(self.ollama.url.removeprefix("http://"))
        if self.listen and loopback(self.listen) == upstream:
            yield (
                "`listen` and `ollama.url` are the same address, so hotseat would call itself; "
                "give one of them another port"
            )
        judge = self.models.get(self.policy().judge or "")
        can_audit = self.generator and judge and ENGINES[judge.engine].can_pause
        if self.audits.enabled and not can_audit:
            yield (
                "audits need a generator, and a judge in llama.cpp: a call to Ollama cannot be "
                "interrupted for other work"
            )

    def has_file_changed(self) -> bool:
        """Since these settings were read. Only values count, not comments or the file's times."""
        if self._file is None:
            return False
        path, values = self._file
        try:
            return values != (places.read_config(path)[1] if path.is_file() else {})
        except (HotseatError, OSError):
            return True

    @property
    def every_format(self) -> dict[str, Format]:
        return {**FORMATS, **self.formats}

    def format_of(self, model: ModelSettings, name: str | None = None) -> Format:
        """The model's own, unless another is named."""
        format = self.every_format[name or model.prompt]
        if model.instruction is None:
            return format
        return format.model_copy(update={"instruction": model.instruction})

    def policy(self) -> Policy:
        limits = self.limits
        return Policy(
            generator=self.generator,
            judge=None if self.judge == self.generator else self.judge,
            one_resident=self.memory.residency == "one",
            budget_bytes=self.memory.budget,
            reserve_bytes=self.memory.reserve,
            wait_bounds_s={priority: getattr(limits, f"wait_{priority}") for priority in Priority},
            stall_s=limits.stall,
        )


def load_settings(config: Path | None = None) -> Settings:
    path, values = places.read_config(config)
    _check_variables()
    try:
        # Checked first, as the constructor takes keys such as `_env_file` for its own options.
        settings = Settings(**Settings.know_every_key(values))  # type: ignore[operator]
    except ValidationError as error:
        listed = "".join(f"\n  {problem}" for problem in problems(error))
        raise HotseatError(Fault.BAD_SETTINGS, f"Bad settings in {path}:{listed}") from None
    except ValueError as error:
        raise HotseatError(Fault.BAD_SETTINGS, f"Bad settings in {path}: {error}") from None
    paths = {key: places.beside(path, getattr(settings, key)) for key in ("socket", "state_dir")}
    models = {name: model.beside(path) for name, model in settings.models.items()}
    if path.is_file() or not path.exists():  # a pipe cannot be read twice
        settings._file = path, values
    return settings.model_copy(update=paths | {"models": models})


def _check_variables() -> None:
    known = [f"hotseat_{name}" for name in (*Settings.model_fields, "config")]
    for variable in os.environ:
        name = variable.lower().partition("__")[0]
        if name.startswith("hotseat_") and name not in known:
            nearest = nearest_word(name, known).upper()
            message = f"Unknown variable {variable}; the nearest known one is {nearest}."
            raise HotseatError(Fault.BAD_SETTINGS, message)
