"""What a service needs of the daemon: readiness, a watchdog, draining and a bounded log."""

import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from scheduler.daemon.process import logs
from scheduler.errors import Fault
from scheduler.launch import write_settings
from tests.support.daemons import (
    chat,
    command,
    failure,
    fake,
    http,
    noul,
    running,
    send_only,
    until,
    workers,
)

DRAIN = "/hotseat/drain"


def test_systemd_hears_ready_before_any_load_then_pings_then_stopping(folder, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(folder / "notify"))
    monkeypatch.setenv("WATCHDOG_USEC", "2000000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify")), systemd.settimeout(30)
        with fake(folder) as daemon:
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
            assert daemon.client.status()["loads"] == 0
            daemon.client.judge(noul())
            assert all("NOTIFY_SOCKET" not in worker.environ() for worker in workers(daemon))
            daemon.process.terminate()
            until(lambda: systemd.recv(99) == b"STOPPING=1")


def test_a_drain_finishes_requests_refuses_new_ones_and_leaves_lasting_jobs(folder):
    with fake(folder) as daemon, ThreadPoolExecutor() as pool:
        client = daemon.client
        client.judge(noul())
        worker = psutil.Process(client.status()["models"]["gen"]["pid"])
        worker.suspend()
        first = pool.submit(client.chat, chat("steps=3"))
        running(daemon)
        second = pool.submit(client.judge, noul(model="judge"))
        client.request("POST", "/hotseat/jobs", noul("steps=100000", "judge"))
        until(lambda: client.status()["waiting_jobs"] == 2)
        drained = pool.submit(client.request, "POST", DRAIN)
        until(lambda: "taking no new work" in daemon.log.read_text())
        assert failure(client.judge, noul()).fault is Fault.SHUTTING_DOWN and not drained.done()
        worker.resume()
        assert drained.result() == {"finished": 2} and first.result() and second.result()
        assert failure(client.judge, noul()).fault is Fault.SHUTTING_DOWN
        assert client.request("GET", "/hotseat/jobs")["counts"]["waiting"] == 1


def test_a_drain_ends_when_its_caller_hangs_up(folder):
    with fake(folder) as daemon, http(daemon) as client:
        with send_only(daemon, "/v1/chat/completions", chat("steps=100000")):
            running(daemon)
            with send_only(daemon, DRAIN, {}):
                until(lambda: "taking no new work" in daemon.log.read_text())
            until(lambda: "called off" in daemon.log.read_text())
        assert client.post("/v1/systemone", json=noul()).is_success


def test_the_log_has_the_numbers_behind_decisions_and_no_text_of_a_request(folder):
    with fake(folder) as daemon:
        question = {
            "type": "choice",
            "instructions": "SECRET",
            "criteria": {"SECRET": None, "b": None},
        }
        daemon.client.judge({"state": "SECRET gen=0.6", "questions": {"SECRET": question}})
        daemon.client.chat(chat("SECRET"))
        for bad in (
            noul("SECRET die"),
            noul("SECRET", "SECRET"),
            noul("SECRET gen.mass=0.001", "gen"),
        ):
            failure(daemon.client.judge, bad)
    log = daemon.log.read_text()
    assert "SECRET" not in log
    assert "answered by judge: close_call margin_log_odds=0.405 width=1.0" in log
    assert re.search(r"loading judge: \w+ waited_s=[\d.]+ switch_s=[\d.]+", log)
    assert re.search(r"done in [\d.]+ s: queued_s=[\d.]+ load_s=[\d.]+ run_s=[\d.]+", log)


def in_a_logging_process(log, code):
    start = "import asyncio, logging, pathlib, sys; from scheduler.daemon.process import logs"
    script = f"{start}\nlogs.to_file(pathlib.Path(sys.argv[1]))\n{code}"
    subprocess.run([sys.executable, "-c", script, log], check=True)


def test_the_text_of_an_exception_stays_out_of_the_log(folder):
    code = """
async def fail(): raise ValueError("secret".upper())
async def main(): asyncio.create_task(fail()); await asyncio.sleep(0.01)
asyncio.run(main())
"""
    in_a_logging_process(folder / "log", code)
    log = (folder / "log").read_text()
    assert "ValueError" in log and "in fail" in log and "SECRET" not in log


def test_the_log_file_is_bounded_and_standard_error_follows_it(folder):
    code = "for _ in range(200): logging.error('x' * 100_000)\nprint('last', file=sys.stderr)"
    in_a_logging_process(folder / "log", code)
    files = [path.stat() for path in folder.iterdir()]
    assert len(files) == 1 + logs.OLDER_FILES
    assert all(file.st_size <= logs.FILE_BYTES and file.st_mode & 0o077 == 0 for file in files)
    assert (folder / "log").read_text().endswith("last\n")


def test_a_daemon_that_keeps_failing_to_start_says_why_in_a_bounded_log(folder):
    log = folder / "log"
    log.write_bytes(b"x" * logs.FILE_BYTES)
    done = command(write_settings(folder, {"genrator": "a"}), "serve", "--log", log)
    assert (done.returncode, done.stderr) == (2, "")
    assert "'generator'" in log.read_text() and log.stat().st_size < 1000


@pytest.mark.parametrize("place", [".", "config.toml/log"])
def test_a_log_that_cannot_be_written_is_named(folder, place):
    done = command(write_settings(folder, {}), "serve", "--log", folder / place)
    assert done.returncode == 2 and "Cannot write the log" in done.stderr
