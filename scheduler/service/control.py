"""Installs, starts and stops the service, under either manager."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

import platformdirs
import psutil

from scheduler import places
from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.errors import Fault, HotseatError, cannot_start
from scheduler.files import write_atomically
from scheduler.launch import HOTSEAT, answers, comes_true
from scheduler.processes import PROCESS_ERRORS
from scheduler.service import environment
from scheduler.service.environment import CONFIG
from scheduler.service.launchd import Launchd
from scheduler.service.manager import STAMP, START_WITHIN_S, Definition, Manager
from scheduler.service.systemd import Systemd

SHOWN_LOG_LINES = 10


def system_manager() -> Manager:
    return Launchd() if sys.platform == "darwin" else Systemd()


def log_file() -> Path:
    return platformdirs.user_log_path("hotseat") / "hotseat.log"


def define(variables: Mapping[str, str], log: Path, python: str = HOTSEAT[0]) -> Definition:
    return Definition((python, *HOTSEAT[1:], "serve", "--log", str(log)), variables)


class Service:
    """Takes on the service's variables, so it belongs in a process that does nothing else."""

    def __init__(self, manager: Manager, config: Path | None, say: Callable[[str], None]) -> None:
        self._manager, self._config, self._say = manager, config, say

    def text(self) -> str:
        """The file that `install` would write."""
        config = places.read_config(self._config)[0]
        return self._manager.render(define(environment.capture(config), log_file()))

    def install(self, access_granted: bool) -> None:
        manager, text, config = self._manager, self.text(), places.read_config(self._config)[0]
        if not config.exists():
            raise cannot_start(
                f"There are no settings in {config}. Write them with `hotseat init`."
            )
        before = self._installed_text()
        environment.adopt(manager.variables(text))
        manager.check()
        self._check_start()
        if not access_granted and (denied := self._why_denied()):
            raise cannot_start(denied)
        if before != text and manager.is_wanted():
            self._drain()
            manager.stop()
        try:
            write_atomically(manager.file, text)  # launchd refuses a file that others can write
        except OSError as error:
            raise cannot_start(f"Cannot write {manager.file}: {error}.") from None
        manager.register()
        self._start()

    def uninstall(self) -> None:
        if self._open():
            self._stop()
            self._manager.remove()

    def start(self) -> None:
        self._require()
        self._check_start()
        self._start()

    def stop(self) -> None:
        self._require()
        self._stop()

    def restart(self, now: bool) -> None:
        self._require()
        self._check_start()
        if not now:
            self._drain()
        self._stop()
        self._start()

    def status(self) -> Json:
        manager, config = self._manager, self._open()
        pid = manager.pid() if config else None
        socket = _socket_of(pid)
        if not config:
            state = "not_installed"
        elif pid:
            state = "running" if socket and answers(Client(socket)) else "not_answering"
        else:
            state = "failing" if manager.is_wanted() else "stopped"
        return {
            "state": state,
            "manager": manager.name,
            "pid": pid,
            "file": str(manager.file) if config else None,
            "config": config and str(config),
            "socket": socket and str(socket),
            "log": str(log_file()),
            "advice": manager.advice() if config else [],
        }

    def log(self) -> Path:
        self._recorded()
        return log_file()

    def _installed_text(self) -> str | None:
        file = self._manager.file
        try:
            text = file.read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise cannot_start(f"Cannot read {file}: {error}.") from None
        if STAMP not in text:
            raise cannot_start(f"This version of hotseat did not write {file}. Move it away first.")
        return text

    def _recorded(self) -> Path | None:
        """Takes on the installed service's variables, and returns its settings file."""
        if (text := self._installed_text()) is None:
            return None
        try:
            variables = self._manager.variables(text)
            config = Path(variables[CONFIG])
        except (ValueError, KeyError, ExpatError):
            raise cannot_start(f"{self._manager.file} is damaged. Install again.") from None
        if self._config and self._config.expanduser().resolve() != config.resolve():
            raise cannot_start(
                f"The service runs with {config}, not {self._config}. "
                "To change that, run `hotseat service install --config FILE`."
            )
        environment.adopt(variables)
        return config

    def _open(self) -> Path | None:
        if config := self._recorded():
            self._manager.check()
        return config

    def _require(self) -> None:
        if not self._open():
            message = "The service is not installed. Run `hotseat service install`."
            raise HotseatError(Fault.NOT_FOUND, message)

    def _check_start(self) -> None:
        """Before anything is stopped, so that a mistake leaves the old daemon serving."""
        from scheduler.daemon.process.sockets import check_length
        from scheduler.settings import load_settings

        socket = load_settings().socket
        check_length(socket)
        if _socket_of(self._manager.pid()) != socket.resolve() and answers(Client(socket)):
            raise cannot_start(
                f"A daemon that is not the service answers on {socket}. Stop it first."
            )

    def _why_denied(self) -> str | None:
        from scheduler.service.privacy import why_denied
        from scheduler.settings import load_settings

        is_guarded = self._manager.guards_folders
        return why_denied(load_settings(), places.config_path(None)) if is_guarded else None

    def _drain(self) -> None:
        if not (socket := _socket_of(self._manager.pid())):
            return
        with suppress(HotseatError):  # a daemon that is frozen or gone has nothing to finish
            state = Client(socket).status()
            if state["running"] or state["waiting_jobs"]:
                self._say("Letting requests finish. Ctrl-C calls the restart off.")
            Client(socket).request("POST", "/hotseat/drain")

    def _stop(self) -> None:
        if self._manager.is_wanted():
            self._manager.stop()

    def _start(self) -> None:
        manager, client, seen = self._manager, Client(), False

        def settled() -> bool:
            nonlocal seen
            alive = bool(manager.pid())
            seen |= alive
            return answers(client) or (seen and not alive)

        try:
            manager.start()
            if not comes_true(settled, START_WITHIN_S) or not answers(client):
                raise cannot_start(
                    f"{manager.name} was told to start the daemon, but none answers."
                )
        except HotseatError as error:
            lines = "\n".join(last_lines(log_file(), SHOWN_LOG_LINES))
            told = f"{error}\nThe end of {log_file()}:\n{lines or '(empty)'}"
            raise cannot_start(f"{told}\n{self._why_denied() or ''}".rstrip()) from None


def last_lines(log: Path, count: int) -> list[str]:
    """Reaches back into the files that the log was rotated to."""
    lines: list[str] = []
    for path in (log, *sorted(log.parent.glob(f"{log.name}.[0-9]"))):
        if len(lines) < count:
            with suppress(FileNotFoundError):
                lines = path.read_text(encoding="utf-8", errors="replace").splitlines() + lines
    return lines[max(0, len(lines) - count) :]


def _socket_of(pid: int | None) -> Path | None:
    """Found by the lock that the daemon holds, as the settings may have changed since its start.

    psutil's own list of sockets leaves out a path that has a space.
    """
    with suppress(*PROCESS_ERRORS):
        held = [file.path for file in psutil.Process(pid).open_files()] if pid else []
        locked = (Path(path.removesuffix(places.LOCK_SUFFIX)) for path in held)
        return next(filter(Path.is_socket, locked), None)
    return None
