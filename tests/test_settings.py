import math

import pytest

from scheduler.errors import Fault
from scheduler.places import find_socket
from scheduler.settings import load_settings
from scheduler.units import GIB
from tests.support.daemons import failure

GOOD = """
socket = "run/h.sock"
listen = "127.0.0.1:11435"
generator = "mine"
[memory]
residency = "One"
budget = "10GiB"
[models.mine]
engine = "llama.cpp"
source = "models/mine.gguf"
idle_unload = "30m"
footprint = "9 GB"
[models.other]
source = "hf:owner/repository/file.gguf"
prompt = "jevk5"
idle_unload = "never"
"""


def load(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    return load_settings(tmp_path / "c.toml")


def test_units_and_paths(tmp_path):
    settings = load(tmp_path, "\ufeff" + GOOD.replace("\n", "\r\n"))
    mine, other = settings.models.values()
    assert (settings.memory.budget, mine.footprint) == (10 * GIB, 9 * 10**9)
    assert (mine.idle_unload, other.idle_unload) == (1800, math.inf)
    assert mine.source == str(tmp_path / "models/mine.gguf")
    assert settings.socket == find_socket(tmp_path / "c.toml") == tmp_path / "run/h.sock"
    assert settings.policy().one_resident


def test_variables_override_the_file(tmp_path, monkeypatch):
    load(tmp_path, GOOD)
    monkeypatch.setenv("HOTSEAT_CONFIG", str(tmp_path / "c.toml"))
    monkeypatch.setenv("HOTSEAT_MEMORY__RESIDENCY", "auto")
    monkeypatch.setenv("HOTSEAT_SOCKET", "/tmp/other.sock")
    settings = load_settings()
    assert (settings.memory.residency, settings.memory.budget) == ("auto", 10 * GIB)
    assert settings.socket == find_socket()
    assert str(settings.socket) == "/tmp/other.sock"


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("generator =", "genrator =", "'genrator'; the nearest known one is 'generator'"),
        ("budget", "budgit", "memory: unknown key 'budgit'; the nearest known one is 'budget'"),
        ("footprint", "contxt", "models.mine: unknown key 'contxt'"),
        ('generator = "mine"', 'generator = "mien"', "the nearest is 'mine'"),
        ("127.0.0.1", "0.0.0.0", "loopback"),
        ('"10GiB"', "10", "give a unit"),
        ('"30m"', '"soon"', "not a duration"),
        ('"jevk5"', '"jevk6"', "unknown prompt format"),
        ("llama.cpp", "ollama", '`source` is for engine = "llama.cpp"'),
        ('llama.cpp"\nsource = "models/mine.gguf', "Ollama", "needs its `name` there"),
        ('source = "models/mine.gguf"', "", "`source` is required"),
        ("footprint", "options", '`options` is for engine = "ollama"'),
        ("llama.cpp", "vllm", "unknown engine 'vllm'; there are llama.cpp, ollama"),
        ("models.other", "models.auto", "means routing"),
        ("/repository/file.gguf", "", "hf:OWNER"),
        ("[memory]", "[memory", "line 5"),
        ("generator =", "_env_file = 'x'\ngenerator =", "unknown key '_env_file'"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, told):
    error = failure(load, tmp_path, GOOD.replace(old, new))
    assert error.fault is Fault.BAD_SETTINGS and told in error.message


def test_an_unknown_variable_and_a_missing_file_are_errors(tmp_path, monkeypatch):
    assert "absent.toml" in failure(load_settings, tmp_path / "absent.toml").message
    monkeypatch.setenv("HOTSEAT_SOKET", "x")
    assert "nearest known one is HOTSEAT_SOCKET" in failure(load, tmp_path, GOOD).message
