"""`hotseat service`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from scheduler.cli.common import AsJson, Config, Exit, Flag, print_json
from scheduler.errors import invalid

if TYPE_CHECKING:
    from scheduler.service.control import Service

STATES = {
    "running": "The service is running.",
    "not_answering": "The service has a process that does not answer. See `hotseat service logs`.",
    "failing": "The service has failed. See `hotseat service logs`.",
    "stopped": "The service is stopped.",
    "not_installed": "The service is not installed.",
}

Installed = Annotated[
    Path | None, Parameter(help="Refuse unless the service was installed with this settings file.")
]

service = App(name="service", help="Run the daemon under launchd or systemd.")


@service.command
def install(
    *,
    only_print: Annotated[Flag, Parameter(name="--print")] = False,
    access_granted: Flag = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Install the service and start it. Run it again after moving hotseat or the settings.

    Parameters
    ----------
    only_print
        Print the file, and change nothing.
    access_granted
        On macOS: this Python has Full Disk Access, so it may use folders such as Documents.
    """
    from scheduler.service.control import system_manager
    from scheduler.service.environment import SECRET

    chosen = _service(config)
    if SECRET in os.environ:
        _say(f"{SECRET} is not recorded. For a gated model, run `hf auth login`.")
    if not only_print:
        chosen.install(access_granted)
        _report(chosen, as_json)
    elif as_json:
        print_json({"file": str(system_manager().file), "text": chosen.text()})
    else:
        print(chosen.text(), end="")


@service.command
def uninstall(*, config: Installed = None, as_json: AsJson = False) -> None:
    """Stop the service and remove it. Settings, models, state and logs stay."""
    chosen = _service(config)
    chosen.uninstall()
    _report(chosen, as_json)


@service.command
def start(*, config: Installed = None, as_json: AsJson = False) -> None:
    """Start the service, and wait until it answers."""
    chosen = _service(config)
    chosen.start()
    _report(chosen, as_json)


@service.command
def stop(*, config: Installed = None, as_json: AsJson = False) -> None:
    """Stop the service until `start`, or the next login or boot."""
    chosen = _service(config)
    chosen.stop()
    _report(chosen, as_json)


@service.command
def restart(*, now: Flag = False, config: Installed = None, as_json: AsJson = False) -> None:
    """Check the settings, let requests finish, and start again.

    Parameters
    ----------
    now
        Give running work only 5 s.
    """
    chosen = _service(config)
    chosen.restart(now)
    _report(chosen, as_json)


@service.command
def status(*, config: Installed = None, as_json: AsJson = False) -> Exit:
    """Say whether the service runs. Exits 1 if it does not."""
    return Exit.YES if _report(_service(config), as_json) == "running" else Exit.NO


@service.command
def logs(
    *,
    lines: Annotated[int, Parameter(alias="-n", validator=validators.Number(gte=0))] = 50,
    follow: Annotated[Flag, Parameter(alias="-f")] = False,
    config: Installed = None,
    as_json: AsJson = False,
) -> None:
    """Print the end of the service's log.

    Parameters
    ----------
    lines
        How many.
    follow
        Go on printing as the log grows.
    """
    from scheduler.service.control import last_lines

    if follow and as_json:
        raise invalid("--follow does not go with --json.")
    log = _service(config).log()
    if not log.exists():
        raise invalid(f"There is no {log}: the service has never run.")
    if follow:
        os.execvp("tail", ["tail", "-n", str(lines), "-F", str(log)])
    found = last_lines(log, lines)
    if as_json:
        print_json({"log": str(log), "lines": found})
    else:
        sys.stdout.writelines(f"{line}\n" for line in found)


_say = partial(print, "hotseat:", file=sys.stderr)


def _service(config: Path | None) -> "Service":
    from scheduler.service.control import Service, system_manager

    return Service(system_manager(), config, _say)


def _report(chosen: "Service", as_json: bool) -> str:
    found = chosen.status()
    if as_json:
        print_json(found)
    else:
        print(STATES[found["state"]])
        for name in ("pid", "config", "socket", "log", "file") if found["file"] else ():
            if found[name]:
                print(f"  {name:<7}{found[name]}")
        sys.stdout.writelines(f"{line}\n" for line in found["advice"])
    return str(found["state"])
