"""A systemd user unit."""

import json
import os
import re

import platformdirs

from scheduler.service.manager import STAMP, START_WITHIN_S, STOP_WITHIN_S, Definition, attempt, run

UNIT = "hotseat.service"
SYSTEMCTL = ("systemctl", "--user")
TEMPLATE = """\
# {stamp}
# Installing again replaces this file. Keep changes in `systemctl --user edit hotseat`.

[Unit]
Description=hotseat model scheduler

[Service]
Type=notify
# Through sh, as systemd refuses a program whose own path has a quote or a backslash.
ExecStart=/bin/sh -c 'exec "$$@"' hotseat {command}
{variables}
SyslogIdentifier=hotseat
Restart=on-failure
RestartSec=3
TimeoutStartSec={start_s}
TimeoutStopSec={stop_s}
# Long, as a machine that is swapping may stall a healthy daemon.
WatchdogSec=120
TimeoutAbortSec=2
# SIGTERM goes to the daemon alone, so that its worker can finish.
KillMode=mixed
# A worker that the kernel kills fails one job, not the service.
OOMPolicy=continue

# Nothing here hides /dev, /proc or /home, or needs user namespaces.
UMask=0077
# A core dump would hold prompts.
LimitCORE=0
NoNewPrivileges=yes
LockPersonality=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
SystemCallArchitectures=native
SystemCallFilter=~@clock @debug @module @mount @obsolete @reboot @swap
SystemCallErrorNumber=EPERM

[Install]
WantedBy=default.target
"""


class Systemd:
    """Controls the unit through systemctl."""

    name = "systemd"
    guards_folders = False

    def __init__(self) -> None:
        self.file = platformdirs.user_config_path("systemd") / "user" / UNIT

    def render(self, definition: Definition) -> str:
        pairs = (f"{name}={value}" for name, value in definition.variables.items())
        return TEMPLATE.format(
            stamp=STAMP,
            # `$` expands in a command, and not in a variable's value.
            command=" ".join(_quote(word.replace("$", "$$")) for word in definition.command),
            variables="\n".join(f"Environment={_quote(pair)}" for pair in pairs),
            start_s=START_WITHIN_S,
            stop_s=STOP_WITHIN_S,
        )

    def variables(self, text: str) -> dict[str, str]:
        quoted = re.findall('^Environment=(".*")$', text, re.MULTILINE)
        return dict(json.loads(pair).replace("%%", "%").split("=", 1) for pair in quoted)

    def check(self) -> None:
        hint = (
            "The service needs this user's systemd. Log in directly, not through su or sudo. "
            "Where there is no systemd, have your own supervisor run `hotseat serve --log FILE`."
        )
        run(*SYSTEMCTL, "show", "--property=Version", hint=hint)

    def register(self) -> None:
        # By its path, which works even if systemd was not told of this shell's XDG_CONFIG_HOME.
        run(*SYSTEMCTL, "enable", self.file)

    def remove(self) -> None:
        run(*SYSTEMCTL, "disable", UNIT)
        self.file.unlink(missing_ok=True)
        run(*SYSTEMCTL, "daemon-reload")

    def start(self) -> None:
        run(*SYSTEMCTL, "start", UNIT)

    def stop(self) -> None:
        run(*SYSTEMCTL, "stop", UNIT)
        attempt(*SYSTEMCTL, "reset-failed", UNIT)  # may be an error, unless the unit had failed

    def pid(self) -> int | None:
        return int(self._property("MainPID")) or None

    def is_wanted(self) -> bool:
        return self._property("ActiveState") != "inactive"

    def advice(self) -> list[str]:
        asked = attempt("loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value")
        if asked.stdout.strip() == "yes":
            return []
        return ["It stops when you log out. To run it from boot: loginctl enable-linger"]

    def _property(self, name: str) -> str:
        return run(*SYSTEMCTL, "show", UNIT, f"--property={name}", "--value")


def _quote(text: str) -> str:
    """systemd reads JSON's escapes for a quote and a backslash."""
    return json.dumps(text.replace("%", "%%"), ensure_ascii=False)
