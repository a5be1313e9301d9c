import json
import re
import socket
import tomllib
from pathlib import Path

import pytest

from scheduler.launch import write_settings
from scheduler.memory.macos import MacReader
from scheduler.settings import load_settings
from scheduler.setup import mac_readings
from scheduler.setup.first_settings import draft
from tests.support.daemons import command, real
from tests.support.m1 import M1
from tests.support.ollama import free_port
from tests.support.todays_ollama import todays_ollama

PROJECT = Path(__file__).parents[2]
VM_STAT = """Mach Virtual Memory Statistics: (page size of 16384 bytes)
Pages free:                              355378.
Pages wired down:                        143109.
Pages purgeable:                           3946.
"Translation faults":                 123456789.
File-backed pages:                       148451.
Pages occupied by compressor:             55586.
Swapins:                                 729059.
Swapouts:                               6987980.
"""
SYSCTL = (
    "hw.memsize: 17179869184\nvm.swapusage: total = 6144.00M  used = 5120.00M  free = 1024.00M\n"
)


@pytest.fixture(autouse=True)
def _no_ollama(monkeypatch, folder):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))


def findings(config):
    done = command(config, "doctor", "--json")
    found = json.loads(done.stdout)["findings"]
    faults = {one["topic"]: one["text"] for one in found if one["level"] == "fault"}
    assert done.returncode == bool(faults)
    return faults, " ".join(one["text"] for one in found)


@pytest.mark.parametrize("profile", ["m1-16gb", "m1-16gb-llamacpp", "8gb", "no-judge"])
def test_each_profile_gives_valid_commented_settings_with_the_port_off(folder, profile):
    config = folder / "new" / "config.toml"
    assert command(config, "init", "--profile", profile).returncode == 0
    settings = load_settings(config)
    assert settings.generator and bool(settings.judge) == (profile != "no-judge")
    assert settings.listen is None
    assert config.read_text() == (PROJECT / "profiles" / profile / "config.toml").read_text()


@pytest.mark.parametrize(
    ("generator", "judge", "names"),
    [
        ("gemma4:e4b", "hf:a/b/jevk5-4b-v0.3-Q4_K_M.gguf", ["gemma4-e4b", "jevk5-4b"]),
        ("hf.co/a/Qwen3.5-2B:Q8_0", "hf:a/b/Qwen3.5-2B.gguf", ["qwen3_5-2b", "qwen3_5-2b-2"]),
        ("gemma", "hf:a/b/nomic.gguf", ["gemma", "nomic-2"]),  # Ollama has a nomic of its own
        ("auto:latest", "hf:a/b/\u6a21\u578b.gguf", ["auto-2", "judge"]),
    ],
)
def test_init_names_tables_after_their_models(folder, generator, judge, names):
    with todays_ollama() as today:
        text = draft("m1-16gb", generator, judge, today.address).text
    (folder / "config.toml").write_text(text)
    settings = load_settings(folder / "config.toml")
    assert [settings.generator, settings.judge] == list(settings.models) == names
    assert (settings.models[names[0]].name, settings.models[names[1]].source) == (generator, judge)


def test_init_never_overwrites_and_a_path_stays_text(folder):
    (odd := folder / 'a "b"\\\n[x] jevk5-2b.gguf').touch()
    (config := folder / "config.toml").write_text("mine")
    refused = command(config, "init")
    assert refused.returncode == 2 and "it exists" in refused.stderr
    printed = command(config, "init", "--print", "--profile", "no-judge", "--judge", odd).stdout
    table = tomllib.loads(printed)["models"]["a-b-x-jevk5-2b"]
    assert table == {"source": str(odd), "prompt": "jevk5-2b"}
    assert config.read_text() == "mine"
    assert "No Ollama answers" in command(config, "init", "--generator", "some:model").stderr


def test_doctor_says_how_to_mend_each_fault_and_downloads_nothing(folder, models):
    (folder / "config.toml").write_text("generatr = 1")
    assert "'generator'" in findings(folder / "config.toml")[0]["settings"]
    tables = {
        "big": {"source": models["large"]},
        "lost": {"source": "absent.gguf"},
        "far": {"source": "hf:owner/repo/file.gguf"},
        "served": {"engine": "ollama", "name": "any"},
    }
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = {
            "listen": f"127.0.0.1:{taken.getsockname()[1]}",
            "ollama": {"url": f"127.0.0.1:{free_port()}"},
            "memory": {"budget": "300MiB"},
        }
        faults, told = findings(write_settings(folder, settings | {"models": tables}))
    assert "Raise `memory.budget`" in faults["big"] and "Correct `source`" in faults["lost"]
    assert "Start it" in faults["ollama"] and "Change `listen`" in faults["socket"]
    assert "Not downloaded yet" in told and "No daemon answers" in told


def test_doctor_passes_a_sound_set_up(folder, models):
    with real(folder, models) as daemon:
        faults, told = findings(daemon.config)
        assert not faults and "take turns" in told and "It runs on the" in told
        assert daemon.client.status()["loads"] == 0
        daemon.config.write_text(daemon.config.read_text().replace("2048", "1024"))
        assert "has changed since" in findings(daemon.config)[0]["daemon"]


def test_a_macs_readings_are_compared_with_apples_tools():
    [same] = mac_readings.compare(*MacReader(M1()).read(), VM_STAT, SYSCTL)
    [other] = mac_readings.compare(*MacReader(M1()).read(), VM_STAT.replace("143", "243"), SYSCTL)
    assert same.level == "ok" and other.level == "fault" and "wired is 2.18 GiB" in other.text


def test_the_manuals_settings_are_valid(folder):
    def example(page):
        manual = (PROJECT / "docs" / page).read_text()
        (folder / "config.toml").write_text(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[0])
        return load_settings(folder / "config.toml")

    assert example("formats.md").formats["on-topic"].yes_no[1] == ("no", "No")
    assert example("settings.md").models["gemma"].engine == "ollama"
    assert example("memory.md").memory.residency == "one"
