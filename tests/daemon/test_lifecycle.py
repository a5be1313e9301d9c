"""Starting, stopping and surviving faults, with real processes."""

import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psutil
import pytest

from scheduler.errors import Fault
from scheduler.launch import launch
from tests.support.daemons import (
    FAKE,
    chat,
    command,
    failure,
    fake,
    fake_model,
    fake_settings,
    http,
    is_gone,
    journal,
    noul,
    running,
    send_only,
    until,
    workers,
)


def test_only_the_owner_can_connect_or_read(folder):
    with fake(folder, socket="run/h.sock") as daemon:
        assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o600
        private = [folder / "run", folder / "state", *(folder / "state").rglob("*")]
        assert all(path.stat().st_mode & 0o077 == 0 for path in private)


def test_a_second_daemon_is_refused_and_the_first_goes_on(folder):
    with fake(folder) as daemon:
        second = command(daemon.config, "serve")
        assert second.returncode == 2 and "already running" in second.stderr
        assert daemon.client.judge(noul())


def test_after_kill_9_no_worker_is_left_and_the_stale_socket_is_recovered(folder):
    with fake(folder) as daemon, send_only(daemon, "/v1/systemone", noul("hang")):
        running(daemon)
        children = workers(daemon)
        daemon.process.kill()
        until(lambda: all(map(is_gone, children)))
    assert children and daemon.socket.is_socket()
    with fake(folder) as daemon:
        assert daemon.client.judge(noul())


def test_what_is_in_the_sockets_place_is_never_removed(folder):
    config = fake_settings(folder)
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(folder / "hotseat.sock")), other.listen()
        assert "Another program" in command(config, "serve").stderr
    (folder / "hotseat.sock").unlink()
    (folder / "hotseat.sock").write_text("precious")
    assert "not a socket" in command(config, "serve").stderr
    assert (folder / "hotseat.sock").read_text() == "precious"


@pytest.mark.parametrize(("steps", "finishes"), [(200, True), (100_000, False)])
def test_sigterm_lets_running_work_finish_briefly_and_ends_the_rest(folder, steps, finishes):
    with fake(folder) as daemon, ThreadPoolExecutor() as pool:
        first = pool.submit(daemon.client.chat, chat(f"steps={steps}"))
        running(daemon)
        second = pool.submit(daemon.client.judge, noul(model="judge"))
        until(lambda: daemon.client.status()["queue"])
        children = workers(daemon)
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(30) == 0
        assert second.exception().fault is Fault.SHUTTING_DOWN
        if finishes:
            assert first.result()["choices"][0]["finish_reason"] == "stop"
        else:
            assert first.exception().fault is Fault.SHUTTING_DOWN, first.exception()
    assert all(map(is_gone, children)) and not daemon.socket.exists()
    assert "Traceback" not in daemon.log.read_text()


def test_seen_from_outside_one_model_computes_and_one_is_in_memory(folder):
    most_mapped = 0
    with fake(folder) as daemon, ThreadPoolExecutor(8) as pool:
        requests = [
            noul(
                f"{n} steps=3",
                ("gen", "judge")[n % 2],
                priority=("normal", "interactive")[n % 3 == 0],
            )
            for n in range(30)
        ]
        replies = [pool.submit(daemon.client.judge, request) for request in requests]
        while not all(reply.done() for reply in replies):
            most_mapped = max(most_mapped, sum(map(maps_a_model, workers(daemon))))
    assert [reply.result()["model"] for reply in replies] == [r["model"] for r in requests]
    steps = journal(folder, "begin", "end")
    assert all(first[1] != second[1] for first, second in pairwise(steps))
    assert most_mapped == 1 and len(journal(folder, "load")) > 1


def maps_a_model(process):
    try:
        return any(file.path.endswith(".model") for file in process.open_files())
    except psutil.Error:
        return False


def test_a_worker_that_dies_fails_only_its_own_job(folder):
    with fake(folder, {"load_s": 0.3}) as daemon, ThreadPoolExecutor() as pool:
        doomed = pool.submit(daemon.client.judge, noul("die"))
        until(lambda: daemon.client.status()["queue"])
        assert daemon.client.judge(noul())["model"] == "gen"
    assert doomed.exception().fault is Fault.WORKER_DIED
    assert "signal 9" in doomed.exception().message


def test_an_idle_worker_and_the_spare_may_be_killed_unnoticed(folder):
    with fake(folder) as daemon:
        daemon.client.judge(noul())
        until(lambda: daemon.client.status()["models"]["judge"]["state"] == "absent")
        for child in workers(daemon):
            child.kill()
        until(lambda: not daemon.client.status()["resident"] and not workers(daemon))
        assert daemon.client.judge(noul())


def test_a_stalled_job_ends_with_a_typed_error(folder):
    with fake(folder, limits={"stall": "1s"}) as daemon:
        assert failure(daemon.client.judge, noul("hang")).fault is Fault.STALLED
        assert daemon.client.judge(noul())


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/systemone", noul("steps=100000", questions=3)),
        ("/v1/chat/completions", chat("steps=100000")),
        ("/v1/chat/completions", chat("steps=100000", stream=True)),
    ],
)
def test_a_client_that_hangs_up_has_its_job_dropped(folder, path, body):
    with fake(folder) as daemon:
        with send_only(daemon, path, body):
            until(lambda: journal(folder, "call"))
            with send_only(daemon, path, body | {"model": "judge"}):
                until(lambda: "judge" in [row["model"] for row in daemon.client.status()["queue"]])
        until(lambda: not (status := daemon.client.status())["running"] and not status["queue"])
    assert journal(folder, "call") == [("gen", "call")]
    assert "Traceback" not in daemon.log.read_text()


def test_a_reader_that_stalls_does_not_hold_the_seat(folder):
    body = chat("steps=5000", stream=True)
    with fake(folder, {"step_s": 0}) as daemon, send_only(daemon, "/v1/chat/completions", body):
        until(lambda: journal(folder, "call"))
        assert daemon.client.judge(noul(model="judge"))


def test_a_full_queue_is_refused_with_a_time_to_retry(folder):
    with fake(folder, limits={"queue": 3}) as daemon, http(daemon) as client:
        with send_only(daemon, "/v1/systemone", noul("steps=100000", questions=3)):
            running(daemon)
            response = client.post("/v1/systemone", json=noul())
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert response.json()["detail"]["error_type"] == "queue_full"
        until(lambda: client.post("/v1/systemone", json=noul()).is_success)


def test_a_missing_model_evicts_nothing_and_works_once_it_is_there(folder):
    config = fake_settings(folder)
    (folder / "judge.model").unlink()
    with launch(config, FAKE) as daemon:
        daemon.client.judge(noul())
        assert failure(daemon.client.judge, noul(model="judge")).fault is Fault.BAD_MODEL_FILE
        status = daemon.client.status()
        assert (status["resident"], status["models"]["judge"]["state"]) == (["gen"], "failed")
        fake_model(folder, "judge")
        assert daemon.client.judge(noul(model="judge"))


def test_a_replaced_model_file_is_loaded_afresh(folder):
    with fake(folder) as daemon:
        daemon.client.judge(noul())
        fake_model(folder, "new")["source"].replace(folder / "gen.model")
        assert daemon.client.judge(noul("new=0.99"))["answers"]["q0"]["noul"] == pytest.approx(0.99)


def test_costs_are_measured_and_survive_a_restart(folder):
    config = fake_settings(folder, {"load_s": 0.3})
    with launch(config, FAKE) as daemon:
        daemon.client.judge(noul()), daemon.client.judge(noul(model="judge"))
        before = daemon.client.status()["models"]["gen"]["costs"]
    with launch(config, FAKE) as daemon:
        assert until(lambda: daemon.client.status()["models"]["gen"]["costs"]) == before
    assert before["load_s"] >= 0.3 and before["unload_s"] and before["prefill_tokens_per_s"]
    assert before["peak"]["anonymous_bytes"] > 0


def test_damaged_history_is_set_aside_and_a_newer_format_is_left_alone(folder):
    config = fake_settings(folder)
    (folder / "state").mkdir()
    (folder / "state/history.db").write_bytes(b"not a database" * 100)
    with launch(config, FAKE) as daemon:
        assert daemon.client.judge(noul())
    assert (folder / "state/history.damaged").exists()
    sqlite3.connect(folder / "state/jobs.db").execute("PRAGMA user_version=99").connection.close()
    assert "Upgrade hotseat" in command(config, "serve").stderr


def test_the_resident_process_imports_nothing_heavy():
    code = (
        "import sys, scheduler.cli.main, scheduler.api.server, scheduler.engines.llamacpp.engine, "
        "scheduler.engines.ollama.engine; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"llama_cpp", "numpy", "gguf", "huggingface_hub", "llguidance"} & set(loaded)
