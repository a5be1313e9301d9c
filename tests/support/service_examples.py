"""The files in `systemd/` and `launchd/`.

`python -m tests.support.service_examples` renews them.
"""

from pathlib import Path

from scheduler.service.control import define
from scheduler.service.environment import CONFIG
from scheduler.service.launchd import Launchd
from scheduler.service.manager import Manager
from scheduler.service.systemd import Systemd

PLACES: list[tuple[Manager, str, str, str]] = [
    (Systemd(), "/home/USER", ".config/hotseat", ".local/state/hotseat/log"),
    (Launchd(), "/Users/USER", "Library/Application Support/hotseat", "Library/Logs/hotseat"),
]


def examples() -> dict[Path, str]:
    return {
        Path(manager.name, manager.file.name): manager.render(
            define(
                {CONFIG: f"{home}/{settings}/config.toml"},
                Path(home, logs, "hotseat.log"),
                f"{home}/hotseat/.venv/bin/python",
            )
        )
        for manager, home, settings, logs in PLACES
    }


if __name__ == "__main__":
    for path, text in examples().items():
        path.write_text(text)
