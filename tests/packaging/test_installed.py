"""hotseat as a user gets it: installed in a new environment, and run far from the checkout."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from scheduler.settings import load_settings

PROJECT = Path(__file__).parents[2]


def run(*command, **options):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"stdin": subprocess.DEVNULL, "env": variables, "cwd": "/"} | options
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """One environment serves both sources, and pip's cache has the compiled llama.cpp."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def wheel(folder):
    """By way of the source archive, which is how files get lost."""
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=PROJECT)
    pip = (sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation")
    run(*pip, "--no-cache-dir", "--wheel-dir", folder, *folder.glob("*.tar.gz"))
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree as it is, committed or not."""
    run("git", "init", "--quiet", folder)
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={PROJECT}")
    run(*git, "add", "--all", cwd=PROJECT)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0")
    run(*git, *author, "commit", "--quiet", "--message", "Test")
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def hotseat(request, programs, tmp_path_factory):
    source = request.param(tmp_path_factory.mktemp("source"))
    pip = (programs / "pip", "--quiet")
    run(*pip, "install", "--no-compile", "--constraint", PROJECT / "requirements.txt", source)
    yield programs / "hotseat"
    run(*pip, "uninstall", "--yes", "hotseat")


def test_every_file_of_the_package_is_installed(hotseat):
    def files(package):
        found = (
            Path(at, name) for at, _, names in os.walk(package, followlinks=True) for name in names
        )
        return {path.relative_to(package) for path in found if "__pycache__" not in path.parts}

    [installed] = hotseat.parents[1].glob("lib/*/site-packages/scheduler")
    assert files(installed) == files(PROJECT / "scheduler")


def test_the_demo_runs(hotseat):
    result = json.loads(run(hotseat, "demo", "--json"))
    assert result["status"]["loads"] and result["rounds"][0]["note"]["choices"][0]["message"]


def test_init_writes_settings_and_the_service_runs_this_installation(hotseat, folder, monkeypatch):
    with socket.socket() as no_ollama:
        no_ollama.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{no_ollama.getsockname()[1]}")
        run(hotseat, "init", "--config", folder / "config.toml")
    assert load_settings(folder / "config.toml").generator
    text = run(hotseat, "service", "install", "--print", "--config", folder / "config.toml")
    assert str(hotseat.parent / "python") in text and str(folder / "config.toml") in text
    assert str(PROJECT) not in text


def test_every_command_can_be_imported(hotseat):
    assert "uninstall" in run(hotseat, "completion", "bash")
