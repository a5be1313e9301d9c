"""Real daemons for tests, and ways to watch them from outside."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from scheduler.errors import HotseatError
from scheduler.launch import HOTSEAT, launch, write_settings
from scheduler.units import GIB, MIB

FAKE = (sys.executable, "-P", str(Path(__file__).with_name("fake_daemon.py")))
ONE = {"residency": "one"}


def fake_model(folder, name, mapped_mib=0, **facts):
    path = folder / f"{name}.model"
    with path.open("w") as file:
        print(json.dumps({"name": name, **facts}), file=file)
        for _ in range(mapped_mib):
            file.write("w" * MIB)
    return {"source": path}


def fake_settings(folder, facts=None, **settings):
    """The generator is `gen` and the judge is `judge`. A setting of None is left out."""
    models = {name: fake_model(folder, name, **(facts or {})) for name in ("gen", "judge")}
    values = {"generator": "gen", "judge": "judge", "memory": ONE, "models": models} | settings
    return write_settings(folder, {k: v for k, v in values.items() if v is not None})


def fake(folder, facts=None, **settings):
    return launch(fake_settings(folder, facts, **settings), FAKE)


def real(folder, models, **settings):
    """The generator is `small` and the judge is `large`."""
    tables = {name: {"source": models[name], "context": 2048} for name in ("small", "large")}
    values = {"generator": "small", "judge": "large", "memory": ONE, "models": tables}
    return launch(write_settings(folder, values | settings))


def set_memory(folder, **levels):
    values = {"total_bytes": 16 * GIB, "free_bytes": 8 * GIB, "cache_bytes": 0} | levels
    (folder / "next.json").write_text(json.dumps(values))
    (folder / "next.json").replace(folder / "memory.json")


def journal(folder, *kinds):
    """What the fake workers did, as (model, what) in order of time."""
    path = folder / "journal"
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(row[1], row[2]) for row in sorted(rows, key=lambda r: float(r[0])) if row[2] in kinds]


def noul(state="A post.", model="auto", questions=1, **options):
    asked = {f"q{n}": {"type": "noul", "instructions": f"Is it {n}?"} for n in range(questions)}
    return {"model": model, "state": state, "questions": asked, "hotseat": options}


def chat(text="Hello.", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def http(daemon):
    transport = httpx.HTTPTransport(uds=str(daemon.socket))
    return httpx.Client(transport=transport, base_url="http://localhost", timeout=60)


def send_only(daemon, path, body):
    """Sends a request and reads nothing. Closing the socket hangs up."""
    data = json.dumps(body).encode()
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(daemon.socket))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    connection.sendall(head.encode() + data)
    return connection


def failure(call, *arguments):
    try:
        result = call(*arguments)
    except HotseatError as error:
        return error
    raise AssertionError(f"expected an error, got {result!r}")


def until(condition, within_s=30):
    give_up_s = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < give_up_s, "the condition never came true"
        time.sleep(0.01)
    return result


def running(daemon):
    return until(lambda: daemon.client.status()["running"])


def workers(daemon):
    return psutil.Process(daemon.process.pid).children()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def command(config, *arguments, stdin="", within_s=120):
    line = [*HOTSEAT, *map(str, arguments), *(["--config", config] if config else [])]
    return subprocess.run(line, input=stdin, capture_output=True, text=True, timeout=within_s)
