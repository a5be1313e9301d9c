"""What launchd and systemd have in common."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from scheduler.errors import cannot_start

STAMP = "Written by hotseat service install, format 1."
START_WITHIN_S = 120
STOP_WITHIN_S = 30  # running work gets 5 s, and then history is written
COMMAND_WITHIN_S = START_WITHIN_S + STOP_WITHIN_S  # `systemctl start` waits for the daemon


@dataclass(frozen=True)
class Definition:
    """The command and variables that a service file records."""

    command: Sequence[str]
    variables: Mapping[str, str]

    def __post_init__(self) -> None:
        for text in (*self.command, *self.variables.values()):
            if re.search("[\x00-\x1f\x7f\ud800-\udfff]", text):
                raise cannot_start(
                    f"A service cannot record {text!r}: it has a control character, or is not "
                    "UTF-8. Rename it."
                )
        for name in self.variables:
            if not re.fullmatch(r"\w+", name, re.ASCII):
                raise cannot_start(
                    f"A service cannot have a variable {name!r}. Use the settings file."
                )


class Manager(Protocol):
    """What a service manager has to provide."""

    name: str
    file: Path
    guards_folders: bool  # its services are denied some that a terminal is not

    def render(self, definition: Definition) -> str: ...

    def variables(self, text: str) -> dict[str, str]:
        """Those that `render` recorded in the text."""

    def check(self) -> None:
        """Raises unless this user's manager can be reached."""

    def register(self) -> None:
        """After the file is written."""

    def remove(self) -> None:
        """Deletes the file, after `stop`."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """Returns once the daemon has gone."""

    def pid(self) -> int | None: ...

    def is_wanted(self) -> bool:
        """Whether the manager runs the daemon, or is trying to."""

    def advice(self) -> list[str]: ...


def attempt(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_WITHIN_S,
        )
    except subprocess.TimeoutExpired:
        raise cannot_start(f"{_shown(command)} did not end in {COMMAND_WITHIN_S} s.") from None
    except OSError as error:
        return subprocess.CompletedProcess(command, 127, "", f"{command[0]}: {error.strerror}")


def run(*command: str | Path, hint: str = "") -> str:
    done = attempt(*command)
    if done.returncode:
        said = (done.stderr or done.stdout).strip() or f"status {done.returncode}"
        raise cannot_start(f"{_shown(command)} failed: {said}\n{hint}".strip())
    return done.stdout.strip()


def _shown(command: Sequence[str | Path]) -> str:
    return f"`{shlex.join(map(str, command))}`"
