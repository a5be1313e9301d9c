import asyncio
import sqlite3
from contextlib import closing

import psutil
import pytest

from scheduler.daemon.storage.database import Database
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.jobtypes import Selection
from scheduler.errors import Fault
from tests.support.daemons import command, failure, fake, noul, running, until
from tests.support.lasting import all_ended, listing, submit
from tests.support.programs import needs_prlimit


def test_damaged_jobs_are_left_alone_and_reported_and_run_once_restored(folder):
    with fake(folder) as daemon:
        ids = submit(daemon, [noul(f"steps=20 {n}") for n in range(10)])["jobs"]
    path = folder / "state/jobs.db"
    intact = path.read_bytes()
    path.write_bytes(damaged := b"x" * 100 + intact[100:])
    with fake(folder) as daemon:
        assert daemon.client.judge(noul())
        error = failure(submit, daemon, [noul()])
        assert error.fault is Fault.STORAGE and "jobs.db is damaged" in error.message
        for line in ("status", "doctor"):
            assert "held up" in " ".join(command(daemon.config, line).stdout.split())
        assert path.read_bytes() == damaged
        path.write_bytes(intact)
        assert [(job["id"], job["state"]) for job in all_ended(daemon)] == [
            (job, "done") for job in ids
        ]
        assert daemon.client.status()["jobs_error"] is None
    assert "Traceback" not in daemon.log.read_text()


def test_a_request_or_result_that_changed_on_disk_is_an_error_of_that_job_alone(folder):
    with fake(folder) as daemon:
        submit(daemon, [noul()])
        all_ended(daemon)
        submit(daemon, [noul("steps=100000"), noul("Kept.")])
    path = folder / "state/jobs.db"
    data = path.read_bytes().replace(b"steps=100000", b"steps=000001")
    path.write_bytes(data.replace(b'{"result"', b'\xff"result"'))
    with fake(folder) as daemon:
        faults = [job.get("error", {}).get("error_type") for job in all_ended(daemon)]
    assert faults == [Fault.STORAGE, Fault.STORAGE, None]


def test_calls_in_line_for_a_locked_file_share_one_wait(tmp_path, monkeypatch):
    async def many():
        calls = (store.counts(Selection()) for _ in range(10))
        return await asyncio.gather(*calls, return_exceptions=True)

    tries, now = [], Database.now
    other = sqlite3.connect(tmp_path / "jobs.db")
    with closing(JobStore(tmp_path)) as store, closing(other):
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(Database, "now", lambda *call: tries.append(call) or now(*call))
        assert {error.fault for error in asyncio.run(many())} == {Fault.STORAGE}
        assert len(tries) == 1
        other.rollback()
        assert all(counts["waiting"] == 0 for counts in asyncio.run(many()))


@pytest.mark.parametrize("name", ["jobs.db", "history.db"])
def test_the_daemon_starts_while_a_file_is_locked(folder, name):
    (folder / "state").mkdir()
    other = sqlite3.connect(folder / "state" / name)
    other.execute("BEGIN EXCLUSIVE")
    with closing(other), fake(folder) as daemon:
        assert daemon.client.judge(noul())
        other.rollback()
        assert until(lambda: not flush(daemon)) and listing(daemon)["jobs"] == []


def flush(daemon):
    return daemon.client.request("POST", "/hotseat/history/flush")["history_error"]


def test_history_that_is_damaged_in_use_is_set_aside(folder):
    with fake(folder) as daemon:
        old = daemon.client.judge(noul())["hotseat"]["job"]
        flush(daemon)
        with closing(sqlite3.connect(folder / "state/history.db")) as other:
            other.execute("DROP TABLE events")
        trail = lambda job: daemon.client.request("GET", f"/hotseat/jobs/{job}/history")  # noqa: E731
        assert failure(trail, old).fault in (Fault.STORAGE, Fault.NOT_FOUND)
        daemon.client.judge(noul("Lost with the old file."))
        flush(daemon)
        assert trail(daemon.client.judge(noul("New."))["hotseat"]["job"])["events"]
    assert (folder / "state/history.damaged").exists()
    assert "Traceback" not in daemon.log.read_text()


@needs_prlimit
def test_a_full_disk_refuses_new_lasting_jobs_and_loses_no_old_one(folder):
    with fake(folder) as daemon:
        submit(daemon, [noul("steps=50")])
        running(daemon)
        process = psutil.Process(daemon.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
        assert failure(submit, daemon, [noul()]).fault is Fault.STORAGE
        assert daemon.client.judge(noul()) and flush(daemon)
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        assert [job["state"] for job in all_ended(daemon)] == ["done"]
        assert flush(daemon) is None
