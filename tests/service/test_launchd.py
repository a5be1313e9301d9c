"""`hotseat service` with a real daemon, and a stand-in for launchctl."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from scheduler.client import Client
from scheduler.launch import launch, write_settings
from tests.support import fake_launchctl
from tests.support.daemons import until

AS_ON_A_MAC = """
from scheduler.cli.main import main
from scheduler.service import control
control.system_manager = control.Launchd
main()
"""


class Mac:
    def __init__(self, home):
        self.folder = home / "a b%&<"
        self.folder.mkdir()
        self.config = write_settings(self.folder, {})
        self.plist = home / "Library/LaunchAgents/local.hotseat.plist"
        launchctl = home / "launchctl"
        launchctl.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{fake_launchctl.__file__}" "$@"')
        launchctl.chmod(0o700)
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
        self.variables |= {"HOME": str(home), "PATH": f"{home}:{os.defpath}"}

    def line(self, *arguments):
        return [sys.executable, "-P", "-c", AS_ON_A_MAC, "service", *arguments]

    def run(self, *arguments, **variables):
        variables = self.variables | variables
        return subprocess.run(self.line(*arguments), env=variables, capture_output=True, text=True)

    def json(self, *arguments, **variables):
        done = self.run(*arguments, "--json", **variables)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def install(self, **variables):
        return self.json("install", "--config", self.config, **variables)


@pytest.fixture
def mac(folder):
    made = Mac(folder)
    yield made
    made.run("uninstall")


def test_from_installing_to_uninstalling(mac):
    first = mac.install()
    assert first["state"] == "running" and Client(config=mac.config).status()
    assert mac.install()["pid"] == first["pid"] == mac.json("start")["pid"]
    assert mac.json("restart")["pid"] not in (None, first["pid"])
    assert mac.json("stop")["state"] == "stopped" and mac.run("status").returncode == 1
    assert "is running" in mac.run("start").stdout and mac.run("status").returncode == 0
    assert [mac.json("uninstall")["state"] for _ in range(2)] == ["not_installed"] * 2
    assert not mac.plist.exists() and not (mac.folder / "hotseat.sock").exists()
    assert (mac.folder / "state/history.db").exists()
    assert mac.run("logs", "-n", "1").stdout.endswith("INFO stopped\n")
    assert "service install" in mac.run("start").stderr


def test_the_service_keeps_the_variables_of_its_installation(mac):
    first = mac.install()
    second = mac.install(HOTSEAT_SOCKET="other.sock")
    assert second["pid"] != first["pid"] and Path(second["socket"]).name == "other.sock"
    assert mac.json("restart", HOTSEAT_NONSENSE="1")["socket"] == second["socket"]
    assert "The service runs with" in mac.run("stop", "--config", "another.toml").stderr


def test_a_restart_checks_the_settings_and_drains_the_socket_that_is_in_use(mac):
    first = mac.install()
    for bad, cause in [({"sockt": "x"}, "'socket'"), ({"socket": "x" * 104}, "103 bytes")]:
        write_settings(mac.folder, bad)
        assert cause in mac.run("restart").stderr
    assert mac.json("status") == first
    write_settings(mac.folder, {"socket": "moved.sock"})
    assert Path(mac.json("restart")["socket"]).name == "moved.sock"
    assert "taking no new work" in mac.run("logs").stdout


def test_a_start_that_fails_shows_why(mac):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        write_settings(mac.folder, {"listen": f"127.0.0.1:{taken.getsockname()[1]}"})
        done = mac.run("install", "--config", mac.config)
    assert done.returncode == 2 and "Address already in use" in done.stderr
    assert mac.json("status")["state"] == "failing"


def test_nothing_is_installed_without_settings_or_beside_another_daemon(mac):
    assert "hotseat init" in mac.run("install").stderr
    with launch(mac.config):
        assert "not the service" in mac.run("install", "--config", mac.config).stderr
    assert not mac.plist.exists()


def test_what_macos_would_deny_to_the_service_is_named_before_it_is_installed(mac, folder):
    (folder / "Downloads").mkdir()
    (mac.folder / "models").symlink_to(folder / "Downloads")
    models = {"gen": {"source": "models/a.gguf"}, "fine": {"source": "b.gguf"}}
    write_settings(mac.folder, {"models": models, "state_dir": folder / "Documents/state"})
    refused = mac.run("install", "--config", mac.config)
    assert refused.returncode == 2 and not mac.plist.exists()
    doctor = [*mac.line()[:-1], "doctor", "--json", "--config", mac.config]
    found = json.loads(subprocess.run(doctor, env=mac.variables, capture_output=True).stdout)
    [fault] = [one for one in found["findings"] if one["topic"] == "service"]
    assert fault["level"] == "fault" and fault["text"] in refused.stderr
    assert "a.gguf, is in Downloads" in fault["text"] and "Set `state_dir`" in fault["text"]
    assert "b.gguf" not in fault["text"]
    assert mac.json("install", "--config", mac.config, "--access-granted")["state"] == "running"


def test_a_file_from_elsewhere_is_left_alone(mac):
    mac.plist.parent.mkdir(parents=True)
    mac.plist.write_text("precious")
    for line in (["install", "--config", mac.config], ["uninstall"]):
        assert "Move it away" in mac.run(*line).stderr
    assert mac.plist.read_text() == "precious"


def test_installing_mends_a_damaged_file(mac):
    mac.install(), mac.run("stop")
    mac.plist.write_text(mac.plist.read_text().replace("</dict>", ""))
    assert "is damaged" in mac.run("start").stderr
    assert mac.install()["state"] == "running"


def test_logs_can_be_followed(mac, folder):
    mac.install()
    seen = folder / "seen"
    with seen.open("w") as output:
        following = subprocess.Popen(mac.line("logs", "-f"), env=mac.variables, stdout=output)
    try:
        until(lambda: "listening" in seen.read_text())
        mac.run("stop")
        until(lambda: "stopped" in seen.read_text())
    finally:
        following.kill(), following.wait()
