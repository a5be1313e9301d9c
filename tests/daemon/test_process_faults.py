import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from scheduler.errors import Fault
from tests.support.daemons import (
    ONE,
    failure,
    fake,
    fake_model,
    is_gone,
    journal,
    noul,
    running,
    until,
    workers,
)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a child of its parent's end")
def test_a_frozen_worker_does_not_outlive_a_killed_daemon(folder):
    with fake(folder) as daemon:
        daemon.client.judge(noul())
        worker = psutil.Process(daemon.client.status()["models"]["gen"]["pid"])
        worker.suspend()
        daemon.process.kill()
        try:
            assert until(lambda: is_gone(worker), within_s=5)
        finally:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL])
def test_a_worker_that_is_struck_while_it_reads_a_header_is_replaced(folder, blow):
    with fake(folder, limits={"stall": "3s"}) as daemon, ThreadPoolExecutor() as pool:
        daemon.client.judge(noul())
        until(lambda: len(workers(daemon)) == 2)
        known = set(workers(daemon))
        fake_model(folder, "judge", version=2)
        judging = pool.submit(daemon.client.judge, noul(model="judge"))
        [reader] = until(lambda: set(workers(daemon)) - known)
        reader.send_signal(blow)
        try:
            assert judging.result(60)["model"] == "judge" and is_gone(reader)
        finally:
            daemon.process.terminate()


@pytest.mark.parametrize("in_place", [True, False])
def test_no_answer_comes_from_weights_that_were_overwritten_under_it(folder, in_place):
    with fake(folder) as daemon, ThreadPoolExecutor() as pool:
        judging = pool.submit(daemon.client.judge, noul("steps=100"))
        running(daemon)
        path = folder / "gen.model"
        data = path.read_bytes()
        if not in_place:
            path.rename(folder / "old.model")
        with path.open("r+b" if in_place else "wb") as file:
            file.write(data + b"other weights")
        if in_place:
            error = failure(judging.result)
            assert error.fault is Fault.WORKER_DIED and "overwritten" in error.message
        else:
            assert judging.result()["model"] == "gen"
        assert daemon.client.judge(noul())["hotseat"]["load_s"] > 0


def test_a_larger_file_that_came_while_a_job_waited_has_to_be_admitted(folder):
    memory = ONE | {"budget": "100MiB"}
    with fake(folder, memory=memory) as daemon, ThreadPoolExecutor() as pool:
        pool.submit(daemon.client.judge, noul("steps=200"))
        running(daemon)
        waiting = pool.submit(daemon.client.judge, noul(model="judge"))
        until(lambda: daemon.client.status()["queue"])
        fake_model(folder, "new", mapped_mib=120)["source"].replace(folder / "judge.model")
        assert failure(waiting.result).fault is Fault.NO_ROOM
        assert journal(folder, "load") == [("gen", "load")]
