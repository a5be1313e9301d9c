"""What jobs.db holds, and the room that it takes."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from scheduler.core.tasks import Priority
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.jobtables import MIGRATIONS, PRAGMAS
from scheduler.daemon.storage.jobtypes import JobLine, JobState, Selection, Submission
from scheduler.errors import Fault
from scheduler.units import MIB
from tests.support.lasting import JOBS
from tests.support.programs import lacking
from tests.support.virtual import failure, virtual

RELEASED = Path(__file__).parents[1] / "released/0.2.0/state/jobs.db"
LINE = JobLine("auto", Priority.NORMAL, has_deadlines=False)
OWN_MOUNTS = ("unshare", "--user", "--map-root-user", "--mount")


def submissions(count, word, size=2000):
    return [Submission(n, Priority.NORMAL, (word * size)[:size].encode()) for n in range(count)]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("jobs.db*"))


@pytest.mark.parametrize("way", ["delete", "prune", "retry"])
async def test_a_failed_jobs_input_stays_only_as_long_as_its_error(folder, way):
    with closing(JobStore(folder)) as store:
        await store.prune(60)
        await store.add("kept", submissions(300, "<secret>"))
        await store.fail(LINE, b'{"error": "<quoted>"}', spared=[])
        await store.add("later", submissions(300, "<other>"))  # its pages move into the gap
        assert b"<secret>" in on_disk(folder)
        if way == "retry":
            assert await store.retry(Selection(batch="kept")) == (300, 0)
            await store.cancel(Selection(batch="kept"))
        else:
            await (store.prune(-1e9) if way == "prune" else store.delete(Selection(batch="kept")))
        assert b"<secret>" not in on_disk(folder) and b"<quoted>" not in on_disk(folder)
        waiting = await store.waiting(LINE, 1000, MIB)
        assert len(waiting) == store.backlogs[0].waiting == 300
        assert all(job.is_intact for job in waiting)


@pytest.mark.parametrize("is_released", [False, True])
async def test_the_file_shrinks_after_deleting_and_pruning(folder, is_released):
    path = folder / "jobs.db"
    if is_released:
        shutil.copy(RELEASED, path)
    with closing(JobStore(folder)) as store:
        for batch in "ab":
            await store.add(batch, submissions(1000, batch))
        await store.fail(LINE, b"{}", spared=[])
        full_bytes = path.stat().st_size
        assert await store.delete(Selection(batch="a")) == 1000
        assert path.stat().st_size < 0.55 * full_bytes
        await store.cancel(Selection())
        await store.prune(-1e9)
        assert sum(one.stat().st_size for one in folder.iterdir()) < 0.01 * full_bytes
        assert b"b" * 16 not in on_disk(folder)


def test_jobs_that_wait_in_a_file_of_the_first_format_get_their_model_and_deadline(folder):
    requests = [{"model": "m", "hotseat": {"deadline_s": 5}}, {"hotseat": None}, {"model": "m"}]
    with closing(sqlite3.connect(folder / "jobs.db")) as old, old:
        old.executescript(f"{PRAGMAS}; {MIGRATIONS[0]}; PRAGMA user_version=1")
        for seq, text in enumerate([*(json.dumps(one).encode() for one in requests), b"{\xff"]):
            old.execute(
                "INSERT INTO jobs VALUES (?, ?, '', ?, '', 2, 'waiting', 100, NULL)", [seq] * 3
            )
            old.execute("INSERT INTO texts VALUES (?, NULL, ?)", [seq, text])
    with closing(JobStore(folder)) as store:
        found = [(one.model, one.waiting, one.next_deadline_at_s) for one in store.backlogs]
    assert found == [("auto", 2, None), ("m", 2, 105)]


async def test_a_job_that_failed_under_the_release_says_why_it_cannot_run_again(folder):
    shutil.copy(RELEASED, folder)
    async with virtual(folder, limits={"keep_results": "never"}) as daemon:
        [job] = (await daemon.request("GET", f"{JOBS}?state=failed"))["jobs"]
        for path in (f"{JOBS}/{job['id']}/retry", f"{JOBS}/retry?state=failed"):
            assert "erased" in (await failure(daemon.request("POST", path))).message
        assert await daemon.request("GET", f"{JOBS}/{job['id']}") == job


async def use_a_full_disk(folder):
    def fill_up():
        with pytest.raises(OSError, match="No space"), (folder / "filler").open("ab", 0) as file:
            while True:
                file.write(bytes(65536))

    with closing(JobStore(folder)) as store:
        await store.prune(60)
        await store.add("many", submissions(6000, "<secret>", 4000))
        await store.add("large", submissions(2, "<secret>", 8 * MIB))
        await store.add("kept", submissions(3000, "<other>", 4000))
        fill_up()
        assert (await failure(store.add("new", submissions(1, "x")))).fault is Fault.STORAGE
        assert await store.cancel(Selection(batch="large")) == 2
        fill_up()
        assert await store.cancel(Selection(batch="many")) == 6000
        fill_up()
        assert await store.delete(Selection(state=JobState.CANCELLED)) == 6002
        assert b"<secret>" not in on_disk(folder)
        assert await store.add("new", submissions(1, "x"))
        assert (await store.counts(Selection()))["waiting"] == 3001 and store.error is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has mounts of its own to fill")
def test_cancel_and_delete_work_on_a_full_disk(folder):
    mount = [*OWN_MOUNTS, "sh", "-c", 'mount -t tmpfs -o size=100m none "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        lacking("needs a small file system of its own")
    line = [*mount, sys.executable, "-m", "tests.daemon.test_job_store", folder]
    done = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    asyncio.run(use_a_full_disk(Path(sys.argv[1])))
