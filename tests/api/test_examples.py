"""The examples of docs/clients.md, on real models."""

import json
import re
import subprocess
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()


def examples(heading):
    section = MANUAL.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


@pytest.fixture(autouse=True)
def _socket(daemon, monkeypatch):
    monkeypatch.setenv("HOTSEAT_SOCKET", str(daemon.socket))


@pytest.mark.parametrize(
    ("heading", "printed"),
    [
        (
            "hotseat's own",
            [r"0\.\d+ (small|large) \w+\n", r"(billing|tech) \{'billing'.*\}\n\s*\S"],
        ),
        ("TypeSafe's SDK", [r"0\.\d+ (small|large) \{.*'route'"]),
        ("OpenAI's client", [r"small \s*\S"]),
        ("Ollama's client", [r"\d+ \s*\S"]),
    ],
)
def test_python(heading, printed, capsys):
    for code, pattern in zip(examples(heading), printed, strict=True):
        exec(code, {})
        assert re.match(pattern, capsys.readouterr().out)


def test_curl():
    [script] = examples("curl")
    reply = json.loads(subprocess.check_output(["sh", "-ec", script]))
    assert 0 < reply["answers"]["cooking"]["noul"] < 1
