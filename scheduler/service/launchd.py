"""A launchd user agent, as launchd.plist(5) and launchctl(1) describe it."""

import os
import plistlib
from pathlib import Path
from xml.parsers.expat import ExpatError

from scheduler.errors import cannot_start
from scheduler.launch import comes_true
from scheduler.processes import command_lines
from scheduler.service.manager import STAMP, STOP_WITHIN_S, Definition, attempt, run

LABEL = "local.hotseat"
BOOTSTRAP_WITHIN_S = 15  # it fails for some seconds after a bootout


class Launchd:
    """Controls the agent through launchctl."""

    name = "launchd"
    guards_folders = True

    def __init__(self) -> None:
        self.file = Path.home() / "Library/LaunchAgents" / f"{LABEL}.plist"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{LABEL}"

    def render(self, definition: Definition) -> str:
        # No StandardErrorPath: launchd never rotates it, and the daemon keeps its own log.
        agent = {
            "Label": LABEL,
            "ProgramArguments": list(definition.command),
            "EnvironmentVariables": dict(definition.variables),
            "KeepAlive": {"SuccessfulExit": False},  # implies RunAtLoad
            "ProcessType": "Interactive",  # any other has its CPU and I/O throttled
            "ExitTimeOut": STOP_WITHIN_S,
            "Umask": 0o077,
        }
        text = plistlib.dumps(agent, sort_keys=False).decode()
        return text.replace("<plist ", f"<!-- {STAMP} -->\n<plist ", 1)

    def variables(self, text: str) -> dict[str, str]:
        return dict(plistlib.loads(text.encode())["EnvironmentVariables"])

    def check(self) -> None:
        hint = "An agent needs its user to be logged in at the Mac's screen. Do not use sudo."
        run("launchctl", "print", self._domain, hint=hint)

    def register(self) -> None:
        """A service that was ever disabled stays so, and cannot be loaded."""
        run("launchctl", "enable", self._target)

    def remove(self) -> None:
        self.file.unlink()

    def start(self) -> None:
        """macOS 26 can leave a bootstrapped agent pending. kickstart leaves a running one alone."""
        bootstrap = ("launchctl", "bootstrap", self._domain, str(self.file))
        if not self.is_wanted() and not comes_true(
            lambda: attempt(*bootstrap).returncode == 0, BOOTSTRAP_WITHIN_S
        ):
            run(*bootstrap, hint="Check that Login Items, in System Settings, allows it.")
        run("launchctl", "kickstart", self._target)

    def stop(self) -> None:
        """bootout may return, even with an error, while the daemon is still exiting."""
        said = attempt("launchctl", "bootout", self._target).stderr.strip()
        if not comes_true(lambda: not self.is_wanted() and not self.pid(), STOP_WITHIN_S + 5):
            raise cannot_start(
                f"`launchctl bootout {self._target}` left the daemon running. {said}"
            )

    def pid(self) -> int | None:
        """launchctl's manual forbids relying on what `print` prints, so this looks for the process.

        The program itself is left out, as a framework build of Python changes it on starting.
        """
        try:
            arguments = plistlib.loads(self.file.read_bytes())["ProgramArguments"][1:]
        except (FileNotFoundError, ValueError, KeyError, ExpatError):
            return None
        return next((one.pid for one, line in command_lines() if line[1:] == arguments), None)

    def is_wanted(self) -> bool:
        return attempt("launchctl", "print", self._target).returncode == 0

    def advice(self) -> list[str]:
        return []
