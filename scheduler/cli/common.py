"""What the commands share."""

import json
import sys
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from scheduler.aliases import Json
from scheduler.errors import invalid

if TYPE_CHECKING:
    from scheduler.client import Client

Config = Annotated[
    Path | None,
    Parameter(help="The settings file. Else HOTSEAT_CONFIG, or config.toml in the config folder."),
]
Flag = Annotated[bool, Parameter(negative="", show_default=False)]
AsJson = Annotated[Flag, Parameter(name="--json", help="Print the result as JSON.")]
Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


class Exit(IntEnum):
    YES = 0
    NO = 1
    ERROR = 2
    UNANSWERED = 3
    INTERRUPTED = 130


def connect(config: Path | None) -> "Client":
    from scheduler.client import Client

    return Client(config=config)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def show(result: Any, as_json: bool, text: str) -> None:
    print(json.dumps(result) if as_json else text)


def standard_input(or_else: str) -> str:
    if sys.stdin.isatty():
        raise invalid(or_else)
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise invalid(f"Standard input is not UTF-8 text: {error}.") from None


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}
