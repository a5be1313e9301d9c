"""Stands in for launchctl, with its two known quirks: a bootout returns before the process has
gone, and the bootstrap that follows one fails. It starts the agent's real command.
"""

import os
import plistlib
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HOME = Path.home()
LOADED, COOLING = HOME / "loaded", HOME / "cooling"
DOMAIN = f"gui/{os.getuid()}"
TARGET = f"{DOMAIN}/local.hotseat"
NOT_FOUND, IO_ERROR, IN_PROGRESS = 113, 5, 36


def bootstrap(file):
    if LOADED.exists() or COOLING.exists() or file.stat().st_mode & 0o022:
        COOLING.unlink(missing_ok=True)
        return IO_ERROR
    agent = plistlib.loads(file.read_bytes())
    variables = {"HOME": str(HOME), "PATH": os.defpath} | agent["EnvironmentVariables"]
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen(agent["ProgramArguments"], env=variables, cwd="/", **nowhere)
    LOADED.write_text(str(process.pid))
    return 0


def launchctl(*arguments):
    match arguments:
        case ("print", name) if name == DOMAIN:
            return 0
        case ("enable", name) if name == TARGET:
            return 0
        case ("print" | "kickstart", name) if name == TARGET:
            return 0 if LOADED.exists() else NOT_FOUND
        case ("bootstrap", name, file) if name == DOMAIN:
            return bootstrap(Path(file))
        case ("bootout", name) if name == TARGET and LOADED.exists():
            with suppress(ProcessLookupError):
                os.kill(int(LOADED.read_text()), signal.SIGTERM)
            LOADED.rename(COOLING)
            return IN_PROGRESS
    return f"unexpected: {arguments}"


if __name__ == "__main__":
    sys.exit(launchctl(*sys.argv[1:]))
