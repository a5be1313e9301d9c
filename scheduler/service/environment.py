"""What a service has in place of the shell's environment."""

import os
from collections.abc import Mapping
from pathlib import Path

from scheduler import places

CONFIG = "HOTSEAT_CONFIG"
PREFIXES = ("HOTSEAT_", "HF_", "GGML_")
BESIDE_CONFIG = ("HOTSEAT_SOCKET", "HOTSEAT_STATE_DIR")
PATHS = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE", "HF_TOKEN_PATH"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "SSL_CERT_FILE"),
)
PATH_LISTS = ("PYTHONPATH", "LD_LIBRARY_PATH", "SSL_CERT_DIR")
OTHERS = ("CUDA_VISIBLE_DEVICES",)
SECRET = "HF_TOKEN"  # --print and the service manager would show it


def capture(config: Path) -> dict[str, str]:
    """The variables that decide what the daemon does, with every path absolute."""
    found = {
        name: _absolute(name, value, config)
        for name, value in sorted(os.environ.items())
        if _matters(name) and name not in (SECRET, CONFIG)
    }
    return {CONFIG: str(config)} | found


def adopt(variables: Mapping[str, str]) -> None:
    """From here on, this process finds the settings and folders that the service finds."""
    for name in list(filter(_matters, os.environ)):
        del os.environ[name]
    os.environ.update(variables)


def _matters(name: str) -> bool:
    return name.upper().startswith(PREFIXES) or name in (*PATHS, *PATH_LISTS, *OTHERS)


def _absolute(name: str, value: str, config: Path) -> str:
    if value and name.upper() in BESIDE_CONFIG:
        return str(places.beside(config, value))
    if name in (*PATHS, *PATH_LISTS):
        paths = value.split(os.pathsep) if name in PATH_LISTS else [value]
        return os.pathsep.join(str(Path(path).expanduser().absolute()) for path in paths if path)
    return value
