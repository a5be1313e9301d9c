"""How workers start and end."""

import asyncio
import os
import signal
import struct
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from scheduler.engines.child import process
from scheduler.engines.llamacpp.worker import library
from scheduler.errors import Fault
from tests.support.daemons import failure
from tests.support.engines import bench, chat


def test_a_spare_worker_starts_no_backend(tmp_path, models, alter):
    async def has_imported(worker):
        while worker.num_threads() < 2:  # the second reads its commands
            await asyncio.sleep(0.05)

    alter()
    with bench(tmp_path, models["sliding"], load=False) as engine:
        spare = engine.wait(engine.engine._workers.start())
        engine.wait(has_imported(psutil.Process(spare.pid)))
        assert not (tmp_path / "backends").exists()
        engine.reload()
        assert str(engine.engine.status()["pid"]) in (tmp_path / "backends").read_text().split()


@pytest.mark.parametrize(("answer", "threads"), [(struct.pack("=i", 4), 4), (b"", 8)])
def test_a_mac_computes_on_its_performance_cores(monkeypatch, answer, threads):
    class Kernel:
        def sysctl(self, name):
            return {"hw.perflevel0.physicalcpu": answer}[name]

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(library, "DarwinKernel", Kernel)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    assert library.default_threads() == threads


@pytest.fixture
def unkillable(monkeypatch):
    """A kill only freezes a worker, as if it were stuck in the kernel. Gives the real kill."""
    kill, stuck = os.kill, set()

    def freeze(pid, _):
        stuck.add(psutil.Process(pid))
        kill(pid, signal.SIGSTOP)

    monkeypatch.setattr(process, "os", SimpleNamespace(kill=freeze))
    monkeypatch.setattr(process, "EXIT_WITHIN_S", 0.3)
    yield lambda pid: kill(pid, signal.SIGKILL)
    for one in stuck:
        with suppress(psutil.NoSuchProcess):
            one.kill()


def test_a_worker_that_does_not_exit_is_named_and_counted_until_it_does(
    tmp_path, models, unkillable, monkeypatch
):
    async def lost(engine):
        while not engine.losses:
            await asyncio.sleep(0.01)

    with bench(tmp_path, models["sliding"]) as engine:
        driver, pid = engine.engine, engine.engine.status()["pid"]
        for work in (
            driver.unload(),
            engine.collect(chat("Hi.")),
            driver.load(engine.losses.append),
        ):
            error = failure(engine.wait, work)
            assert error.fault is Fault.STALLED and f"pid {pid}" in error.message
        assert driver.footprint().total_bytes > 0 and driver.status()["pid"] == pid
        unkillable(pid)
        engine.wait(asyncio.wait_for(lost(engine), 30))
        assert driver.footprint() is None
        engine.reload()
        assert engine.run(chat("Hello.")).outcome == "length"
        monkeypatch.undo()


def test_a_worker_that_does_not_exit_does_not_hold_up_the_end(
    tmp_path, models, unkillable, caplog, monkeypatch
):
    with bench(tmp_path, models["sliding"]) as engine:
        pid = engine.engine.status()["pid"]
        engine.wait(asyncio.wait_for(engine.engines.close(), 30))
        assert f"pid {pid}" in caplog.text
        monkeypatch.undo()
