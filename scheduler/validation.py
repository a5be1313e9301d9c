"""What requests and settings have in common when they are checked."""

import difflib
import ipaddress
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import pytimeparse2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from scheduler.units import MIB

MOST_FIELDS = 100


def few_fields(values: Any) -> Any:
    if isinstance(values, dict) and len(values) > MOST_FIELDS:
        raise ValueError(f"has {len(values)} fields, and may have at most {MOST_FIELDS}")
    return values


class Strict(BaseModel):
    """A fault takes a kilobyte to describe, and a request could hold millions.

    So an object has few fields, and each list or map in a request is `fail_fast`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, values: Any) -> Any:
        return few_fields(values)


def from_text(convert: Callable[[str], object]) -> BeforeValidator:
    """For a field that may also be given as a plain string."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def _seconds(text: str) -> object:
    seconds = math.inf if text.strip().lower() == "never" else pytimeparse2.parse(text)
    if seconds is None:
        raise ValueError(f'{text!r} is not a duration such as "90s", "30m", "2h" or "never"')
    return seconds


def _has_unit(size_bytes: int) -> int:
    if size_bytes < MIB // 2:
        raise ValueError(f'{size_bytes} bytes is too little; give a unit, as in "10GiB"')
    return size_bytes


Seconds = Annotated[float, from_text(_seconds), Field(gt=0)]


Size = Annotated[ByteSize, AfterValidator(_has_unit)]


AnyCase = from_text(lambda text: text.strip().lower())


def nearest_word(word: str, known: list[str]) -> str:
    return difflib.get_close_matches(word.lower(), known, n=1, cutoff=0)[0]


class SettingsTable(BaseModel):
    """A table of a file that users write. An unknown key is named, with the nearest known one."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def know_every_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                nearest = nearest_word(key, list(cls.model_fields))
                raise ValueError(f"unknown key {key!r}; the nearest known one is {nearest!r}")
        return values


def loopback(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    host = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback and 0 < int(port) < 65536:
            return host, int(port)
    raise ValueError('must be a loopback address and port, such as "127.0.0.1:11435"')


LoopbackAddress = Annotated[str, AfterValidator(lambda address: loopback(address) and address)]


def problems(error: ValidationError, skip: int = 0) -> list[str]:
    """Each as "place: what is wrong". `skip` leaves out the start of each place."""
    found = ((one["loc"][skip:], one["msg"]) for one in error.errors())
    plain = ((place, told.removeprefix("Value error, ")) for place, told in found)
    return [f"{'.'.join(map(str, place))}: {told}" if place else told for place, told in plain]
