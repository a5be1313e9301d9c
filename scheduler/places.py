"""Where hotseat's files are. Clients use this alone, as checking all settings is slow to import."""

import fcntl
import os
import tomllib
from pathlib import Path

import platformdirs

from scheduler.aliases import Json
from scheduler.errors import Fault, HotseatError

LOCK_SUFFIX = ".lock"
CHANGED_SETTINGS = (
    "The settings file has changed since the daemon started. Restart the daemon to use it."
)


def default_state_dir() -> Path:
    return platformdirs.user_state_path("hotseat")


def default_socket() -> Path:
    """Not a temporary folder, which macOS cleans, nor one that exists only in a login session."""
    return default_state_dir() / "hotseat.sock"


def config_path(config: Path | None) -> Path:
    chosen = config or os.environ.get("HOTSEAT_CONFIG")
    chosen = chosen or platformdirs.user_config_path("hotseat") / "config.toml"
    return Path(chosen).expanduser().absolute()


def read_config(config: Path | None) -> tuple[Path, Json]:
    """The settings file's place and contents. Only the default file may be missing."""
    path = config_path(config)
    if not (config or os.environ.get("HOTSEAT_CONFIG") or path.exists()):
        return path, {}
    try:
        return path, tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise HotseatError(Fault.BAD_SETTINGS, f"Cannot read {path}: {error}") from None


def beside(config: Path, path: Path | str) -> Path:
    """A relative path starts at the settings file, as a service has no working folder."""
    try:
        return config.parent / Path(path).expanduser()
    except (RuntimeError, ValueError):
        message = f"Bad settings in {config}: {str(path)!r} names the home of no known user."
        raise HotseatError(Fault.BAD_SETTINGS, message) from None


def find_socket(config: Path | None = None) -> Path:
    path, values = read_config(config)
    socket = os.environ.get("HOTSEAT_SOCKET") or values.get("socket")
    return beside(path, str(socket)) if socket else default_socket()


def socket_lock(socket: Path) -> Path:
    """A daemon holds this for as long as it runs."""
    return Path(f"{socket}{LOCK_SUFFIX}")


def is_claimed(socket: Path) -> bool:
    """Connecting cannot tell: on macOS, a full backlog refuses just as a dead socket does."""
    try:
        with socket_lock(socket).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
