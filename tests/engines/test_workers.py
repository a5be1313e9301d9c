"""How workers start and end."""

import asyncio
import struct
import sys

import psutil
import pytest

from scheduler.engines.llamacpp.worker import library
from tests.support.engines import bench


def test_a_spare_worker_starts_no_backend(tmp_path, models, alter):
    async def has_imported(process):
        while process.num_threads() < 2:  # the second reads its commands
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
