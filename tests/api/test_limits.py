"""Each limit refuses before the work that it guards against, so within a cap on memory and CPU."""

import asyncio
import json
import socket
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from scheduler.api.admin.jobs import MOST_PER_PAGE, MOST_PER_POST
from scheduler.api.http import MOST_BODY_BYTES, zstd
from scheduler.api.ollama.request import MOST_TEXTS
from scheduler.api.requests import LONGEST_STOP, MOST_MESSAGES, MOST_STOPS
from scheduler.core.tasks import Priority
from scheduler.daemon.holdings import KEPT_FOR_SMALL_BYTES, MOST_HELD_BYTES
from scheduler.daemon.judgments.request import MOST_QUESTIONS
from scheduler.daemon.storage import jobstore
from scheduler.daemon.storage.lessons import MOST_LESSONS
from scheduler.errors import Fault
from scheduler.evaluation.ablation import MOST_VARIANTS, read_steps
from scheduler.evaluation.dataset import MOST_ROWS
from scheduler.judging.questions import MOST_LEVELS, MOST_OPTIONS, YesNoQuestion
from scheduler.launch import HOTSEAT
from scheduler.rows import MOST_FILE_BYTES
from scheduler.units import GIB, MIB
from tests.support.daemons import chat, failure, fake, http, journal, noul, send_only, until
from tests.support.fuzz import LESSON
from tests.support.programs import needs_prlimit

pytestmark = needs_prlimit

MORE_BYTES, MORE_CPU_S = 512 * MIB, 10
JUDGE, CHAT, JOBS = "/v1/systemone", "/v1/chat/completions", "/hotseat/jobs"
FULL = MOST_BODY_BYTES - 1000


@pytest.fixture(scope="module")
def daemon(module_folder):
    (lessons := module_folder / "state/lessons").mkdir(parents=True)
    for number in range(MOST_LESSONS):
        (lessons / f"{number}.json").write_text(json.dumps(LESSON | {"name": str(number)}))
    with fake(module_folder, limits={"queue": 500}) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log.read_text() and "ERROR" not in daemon.log.read_text()


def cap(pid, more_bytes=MORE_BYTES):
    process = psutil.Process(pid)
    limits = {
        psutil.RLIMIT_AS: process.memory_info().vms + more_bytes,
        psutil.RLIMIT_CPU: int(sum(process.cpu_times()[:2])) + MORE_CPU_S,
    }
    for kind, limit in limits.items():
        process.rlimit(kind, (limit, psutil.RLIM_INFINITY))


@pytest.fixture
def client(daemon):
    daemon.client.judge(noul())
    cap(daemon.process.pid)
    with http(daemon) as client:
        yield client


def keys(count, value):
    return dict.fromkeys(map("{:x}".format, range(count)), value)


def asking(kind, criteria):
    return noul() | {"questions": {"q": {"type": kind, "criteria": criteria}}}


TURN = {"role": "user", "content": ""}
# A route, its limit, a count that about fills a body, and the request with that count.
COUNTS = {
    "questions": (JUDGE, MOST_QUESTIONS, 120_000, lambda n: noul(questions=n)),
    "options": (JUDGE, MOST_OPTIONS, 600_000, lambda n: asking("choice", keys(n, ""))),
    "levels": (JUDGE, MOST_LEVELS, 2_000_000, lambda n: asking("score", [""] * n)),
    "messages": (CHAT, MOST_MESSAGES, 250_000, lambda n: {"messages": [TURN] * n}),
    "turns": (
        "/api/chat",
        MOST_MESSAGES,
        250_000,
        lambda n: {"model": "gen", "messages": [TURN] * n},
    ),
    "stops": (CHAT, MOST_STOPS, 2_000_000, lambda n: chat(stop=["x"] * n)),
    "stop": (CHAT, LONGEST_STOP, FULL, lambda n: chat(stop="x" * n)),
    "texts": ("/api/embed", MOST_TEXTS, 2_000_000, lambda n: {"model": "gen", "input": [""] * n}),
    "jobs": (JOBS, MOST_PER_POST, 60_000, lambda n: {"requests": [noul()] * n}),
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_count_past_its_limit_is_refused_and_the_limit_named(client, name):
    path, most, filling, request = COUNTS[name]
    for count in (most + 1, filling):
        response = client.post(path, json=request(count))
        assert response.status_code in (400, 422) and f"at most {most} " in response.text


FLOODS = {
    "unknown fields": (JUDGE, lambda: noul() | keys(800_000, 0)),
    "bad questions": (JUDGE, lambda: noul() | {"questions": keys(800_000, 0)}),
    "bad options": (JUDGE, lambda: asking("choice", keys(800_000, 0))),
    "bad thresholds": (JUDGE, lambda: noul(threshold=keys(800_000, 2))),
    "bad parts": (CHAT, lambda: chat([0] * 4_000_000)),
    "bad biases": (CHAT, lambda: chat(logit_bias=keys(700_000, []))),
    "bad jobs": (JOBS, lambda: {"requests": [keys(90, 0)] * MOST_PER_POST}),
    "bad rows": ("/hotseat/lessons", lambda: LESSON | {"rows": [0] * 4_000_000}),
    "bad offsets": (
        "/hotseat/lessons",
        lambda: LESSON | {"generator": {"head": {"offsets": [[]] * 2_000_000}}},
    ),
    "a long duration": ("/api/generate", lambda: {"model": "gen", "keep_alive": "1" * FULL + "x"}),
    "a long name": (JUDGE, lambda: noul(model="g" * FULL)),
    "a long prompt": (CHAT, lambda: chat("x" * FULL)),
    "a long state": (JUDGE, lambda: noul("x" * (FULL - 30_000), questions=400)),
    "a long queue": (JUDGE, lambda: noul(questions=501)),
    "one lesson more": ("/hotseat/lessons", lambda: LESSON),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_body_within_the_limit_cannot_exhaust_the_daemon(client, name):
    path, request = FLOODS[name]
    response = client.post(path, json=request())
    assert response.is_client_error and "body is over" not in response.text
    assert len(response.content) < 100_000


def test_a_body_past_its_size_or_depth_is_refused(client):
    endless = (b" " * MIB for _ in range(2 * MORE_BYTES // MIB))
    assert client.post(JUDGE, content=endless).status_code == 413
    assert client.post(JUDGE, content=b"[" * FULL).status_code == 413
    bomb = zstd.compress(bytes(2 * MORE_BYTES), level=1)
    assert client.post(JUDGE, content=bomb, headers={"content-encoding": "zstd"}).status_code == 413


def test_a_page_past_its_limit_is_refused(client):
    assert client.get(JOBS, params={"limit": MOST_PER_PAGE + 1}).status_code == 422


def test_the_queue_is_full_at_its_size_in_bytes(daemon, client):
    body = chat("steps=100000", user="x" * (FULL + 1))
    count = (MOST_HELD_BYTES - KEPT_FOR_SMALL_BYTES) // MOST_BODY_BYTES - 1
    waiting = [send_only(daemon, CHAT, body) for _ in range(count)]
    until(lambda: daemon.client.status()["waiting_jobs"] == len(waiting) - 1)
    assert client.post(CHAT, json=body).status_code == 429
    assert client.post(JUDGE, json=noul(priority="interactive")).status_code == 200
    for connection in waiting:
        connection.close()


def test_lasting_jobs_are_refused_once_the_most_wait(tmp_path):
    with closing(jobstore.JobStore(tmp_path)) as store:
        with closing(sqlite3.connect(tmp_path / jobstore.FILE_NAME)) as database, database:
            database.execute(
                "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?) INSERT INTO jobs "
                "SELECT i, printf('%07d', i), '', i, '', 0, 'waiting', 0, NULL, 'auto', NULL "
                "FROM n",
                [jobstore.MOST_WAITING_JOBS],
            )
        adding = store.add("b", [jobstore.Submission(0, Priority.NORMAL, b"{}")])
        assert failure(asyncio.run, adding).fault is Fault.QUEUE_FULL


def refusal(daemon, *arguments):
    line = [*HOTSEAT, *arguments, "--config", daemon.config]
    limits = ["prlimit", f"--data={GIB}", f"--cpu={3 * MORE_CPU_S}"]
    ended = subprocess.run([*limits, *line], capture_output=True, text=True, input="")
    assert ended.returncode == 2, ended.stderr
    return " ".join(ended.stderr.split())


def test_a_file_past_its_size_is_not_read(daemon, folder):
    with (path := folder / "rows.csv").open("wb") as file:
        file.truncate(4 * MOST_FILE_BYTES)
    assert "over 512 MiB" in refusal(daemon, "judge", "Spam?", "--file", path)


@pytest.mark.parametrize("rows", [MOST_ROWS + 1, 100 * MOST_ROWS])
def test_an_evaluation_refuses_too_many_rows(daemon, folder, rows):
    (path := folder / "rows.csv").write_text("state,label\n" + "a,1\n" * rows)
    assert str(MOST_ROWS) in refusal(daemon, "eval", path, "--question", "Spam?")


def test_an_evaluation_refuses_too_many_variants(folder):
    variants = [{"wording": "Spam?"}] * (MOST_VARIANTS + 1)
    (path := folder / "variants.json").write_text(json.dumps(variants))
    error = failure(read_steps, path, YesNoQuestion(instructions="?"), [])
    assert f"1 to {MOST_VARIANTS} variants" in error.message


def test_an_endless_header_is_refused(daemon, client):
    with socket.socket(socket.AF_UNIX) as connection, pytest.raises(OSError):
        connection.connect(str(daemon.socket))
        connection.sendall(b"GET /v1/models HTTP/1.1\r\nX: " + b"x" * 8 * MIB)
    assert client.get("/v1/models", headers={"x": "x" * 200_000}).is_success


def test_a_stalled_reader_and_uploader_do_not_spoil_a_stop(folder):
    with fake(folder, {"step_s": 0}) as daemon, socket.socket(socket.AF_UNIX) as uploader:
        uploader.connect(str(daemon.socket))
        uploader.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: 9\r\n\r\n{{".encode())
        with send_only(daemon, CHAT, chat("steps=100000000", stream=True)):
            until(lambda: len(journal(folder, "end")) > 3000)
            daemon.process.terminate()
            daemon.process.wait(30)
    assert "ERROR" not in daemon.log.read_text()
