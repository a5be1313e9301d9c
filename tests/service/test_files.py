"""The unit and the property list, as text."""

import json
import plistlib
from pathlib import Path

import pytest

from scheduler.errors import HotseatError
from scheduler.launch import write_settings
from scheduler.service import environment, manager, privacy
from scheduler.service.control import define, last_lines
from scheduler.service.launchd import Launchd
from scheduler.service.systemd import Systemd
from tests.support.daemons import command
from tests.support.service_examples import examples

AWKWARD = """/a b/%h %%/$HOME ${X}/"q" 'r'/\\n/<&>/é\u2028;#=\\"""


def test_the_files_in_the_repository_are_what_the_installer_writes():
    for path, text in examples().items():
        assert (Path(__file__).parents[2] / path).read_text() == text


@pytest.mark.parametrize("system", [Systemd(), Launchd()])
def test_awkward_text_is_read_back_as_it_was(system):
    variables = {"HOTSEAT_CONFIG": AWKWARD, "HF_HOME": ""}
    assert system.variables(system.render(define(variables, Path(AWKWARD)))) == variables


def test_the_agent_is_not_throttled_and_comes_back_after_a_failure():
    agent = plistlib.loads(Launchd().render(define({}, Path(AWKWARD), AWKWARD)).encode())
    assert agent["ProgramArguments"][0] == agent["ProgramArguments"][-1] == AWKWARD
    assert (agent["ProcessType"], agent["KeepAlive"]) == ("Interactive", {"SuccessfulExit": False})


@pytest.mark.parametrize(
    "variables", [{"HF_HOME": "/a\nExecStartPre=/b"}, {"HF_HOME": "/\udcff"}, {"HF_A B": "1"}]
)
def test_what_cannot_be_recorded_is_refused(variables):
    with pytest.raises(HotseatError, match="A service cannot"):
        define(variables, Path("/log"))


def test_paths_are_recorded_absolute_and_secrets_not_at_all(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    given = {"HF_HOME": "hf", "HOTSEAT_SOCKET": "s", "LD_LIBRARY_PATH": "a:/b", "HF_TOKEN": "t"}
    for name, value in (given | {"HOTSEAT_MEMORY__BUDGET": "9GiB", "EDITOR": "ed"}).items():
        monkeypatch.setenv(name, value)
    found = environment.capture(Path("/settings/config.toml"))
    assert (found["HF_HOME"], found["LD_LIBRARY_PATH"]) == (f"{tmp_path}/hf", f"{tmp_path}/a:/b")
    assert (found["HOTSEAT_SOCKET"], found["HOTSEAT_MEMORY__BUDGET"]) == ("/settings/s", "9GiB")
    assert not {"HF_TOKEN", "EDITOR"} & found.keys()


def test_printing_writes_nothing(monkeypatch, folder):
    config = write_settings(folder, {})
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(folder))
    text = command(config, "service", "install", "--print").stdout
    printed = json.loads(command(config, "service", "install", "--print", "--json").stdout)
    assert str(config) in text and printed["text"] == text
    assert list(folder.iterdir()) == [config]


@pytest.mark.parametrize(("lingers", "advice"), [("yes", 0), ("no", 1)])
def test_a_user_who_does_not_linger_is_told_how_to(monkeypatch, tmp_path, lingers, advice):
    (tmp_path / "loginctl").write_text(f"#!/bin/sh\necho {lingers}")
    (tmp_path / "loginctl").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "".join(Systemd().advice()).count("loginctl enable-linger") == advice


def test_with_no_service_manager_installing_says_so_and_writes_nothing(monkeypatch, folder):
    config = write_settings(folder, {})
    for name in ("PATH", "HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(folder))
    done = command(config, "service", "install")
    assert done.returncode == 2 and "ctl: No such file" in done.stderr
    assert list(folder.iterdir()) == [config]


def test_a_service_manager_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr(manager, "COMMAND_WITHIN_S", 0.1)
    with pytest.raises(HotseatError, match="`sleep 30` did not end"):
        manager.attempt("sleep", "30")


def test_a_guarded_folder_is_found_in_any_case_and_through_links(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "Desktop").mkdir()
    (tmp_path / "Desktop/out").symlink_to(tmp_path / "models")
    (tmp_path / "disk").symlink_to("/Volumes/Stick/models")
    expected = {
        "documents/a": "Documents",
        "Library/Mobile Documents/com~apple~CloudDocs/a": "iCloud Drive",
        "Desktop/out/a": "Desktop",
        "disk/a": "the volume Stick",
        "models/a": None,
        "Documents-old/Downloads/a": None,
    }
    assert {path: privacy.guarded_place(tmp_path / path) for path in expected} == expected


def test_the_end_of_the_log_reaches_into_rotated_files(tmp_path):
    for name, text in {"log": "e\n", "log.1": "c\nd\n", "log.2": "a\nb\n"}.items():
        (tmp_path / name).write_text(text)
    ends = ["".join(last_lines(tmp_path / "log", count)) for count in (0, 1, 4, 9)]
    assert ends == ["", "e", "bcde", "abcde"]
