"""Stands in for launchctl, with its known quirks: a bootout returns before the process has gone,
the bootstrap that follows one fails, and a bootstrap leaves the launch pending. It starts the
agent's real command.
"""

import os
import plistlib
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

HOME = Path.home()
LOADED, COOLING, PID = HOME / "loaded", HOME / "cooling", HOME / "pid"
DOMAIN = f"gui/{os.getuid()}"
TARGET = f"{DOMAIN}/local.hotseat"
NOT_FOUND, IO_ERROR, IN_PROGRESS = 113, 5, 36


def bootstrap(file):
    if LOADED.exists() or COOLING.exists() or file.stat().st_mode & 0o022:
        COOLING.unlink(missing_ok=True)
        return IO_ERROR
    LOADED.write_bytes(file.read_bytes())
    return 0


def daemon():
    with suppress(FileNotFoundError, psutil.Error):
        process = psutil.Process(int(PID.read_text()))
        return process if process.status() != psutil.STATUS_ZOMBIE else None
    return None


def launch():
    agent = plistlib.loads(LOADED.read_bytes())
    variables = {"HOME": str(HOME), "PATH": os.defpath} | agent["EnvironmentVariables"]
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen(agent["ProgramArguments"], env=variables, cwd="/", **nowhere)
    PID.write_text(str(process.pid))
    return 0


def launchctl(*arguments):
    match arguments:
        case ("print", name) if name == DOMAIN:
            return 0
        case ("enable", name) if name == TARGET:
            return 0
        case ("kickstart", name) if name == TARGET and LOADED.exists():
            return 0 if daemon() else launch()
        case ("print" | "kickstart", name) if name == TARGET:
            return 0 if LOADED.exists() else NOT_FOUND
        case ("bootstrap", name, file) if name == DOMAIN:
            return bootstrap(Path(file))
        case ("bootout", name) if name == TARGET and LOADED.exists():
            if process := daemon():
                process.terminate()
            LOADED.rename(COOLING)
            return IN_PROGRESS
    return f"unexpected: {arguments}"


if __name__ == "__main__":
    sys.exit(launchctl(*sys.argv[1:]))
