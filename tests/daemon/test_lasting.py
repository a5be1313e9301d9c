import asyncio
import random
import re
import sqlite3
from contextlib import closing

from scheduler.core.tasks import Priority
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.jobtypes import JobState, Submission
from scheduler.errors import Fault
from scheduler.launch import launch
from tests.support.daemons import FAKE, failure, fake, fake_settings, journal, noul, running, until
from tests.support.lasting import JOBS, all_ended, listing, submit


def test_one_job_is_submitted_polled_and_deleted(folder):
    with fake(folder) as daemon:
        [job] = daemon.client.request("POST", JOBS, noul("gen=0.5 judge=0.9"))["jobs"]
        all_ended(daemon)
        found = daemon.client.request("GET", f"{JOBS}/{job}")
        assert daemon.client.request("POST", f"{JOBS}/{job}/cancel") == {"cancelled": 0}
        assert daemon.client.request("DELETE", f"{JOBS}/{job}") == {"deleted": 1}
        assert failure(daemon.client.request, "GET", f"{JOBS}/{job}").fault is Fault.NOT_FOUND
    assert (found["state"], found["result"]["model"]) == ("done", "judge")
    assert found["result"]["hotseat"]["job"] == job


def test_jobs_survive_kill_9_and_each_ends_once(folder):
    config = fake_settings(folder)
    requests = [noul(f"gen=0.{800 + n % 199} {n}") for n in range(300)]
    with launch(config, FAKE) as daemon:
        ids = submit(daemon, requests)["jobs"]
        early = until(lambda: listing(daemon, state="done")["jobs"])
        daemon.process.kill()
    with launch(config, FAKE) as daemon:
        assert listing(daemon)["counts"]["waiting"] > 0
        jobs = all_ended(daemon)
    assert [job["id"] for job in jobs] == ids
    answers = [round(job["result"]["answers"]["q0"]["noul"] * 1000) for job in jobs]
    assert answers == [800 + n % 199 for n in range(300)]
    assert all(job in jobs for job in early)


def test_a_clean_stop_leaves_jobs_waiting(folder):
    config = fake_settings(folder)
    with launch(config, FAKE) as daemon:
        submit(daemon, [noul(f"steps=30 {n}") for n in range(4)])
        running(daemon)
    with launch(config, FAKE) as daemon:
        assert [job["state"] for job in all_ended(daemon)] == ["done"] * 4


def test_a_batch_can_be_sent_again_but_not_changed(folder):
    with fake(folder) as daemon:
        first = submit(daemon, [noul("a"), noul("b")], batch="mine")["jobs"]
        again = submit(daemon, [noul("b"), noul("c")], batch="mine", offset=1)["jobs"]
        changed = failure(lambda: submit(daemon, [noul("c"), noul("d")], batch="mine", offset=1))
        assert again[0] == first[1] and len(all_ended(daemon)) == 3
        assert len(listing(daemon, after=listing(daemon, limit=2)["jobs"][-1]["seq"])["jobs"]) == 1
    assert changed.fault is Fault.CONFLICT


def test_a_bad_request_stores_nothing(folder):
    with fake(folder) as daemon:
        assert failure(submit, daemon, [noul(), noul(model="x")]).fault is Fault.UNKNOWN_MODEL
        assert "requests.1.state" in failure(submit, daemon, [noul(), noul(5)]).message
        assert listing(daemon)["jobs"] == []


def test_cancelling_stops_work_and_no_input_is_left_on_disk(folder):
    def on_disk(word):
        return any(word in path.read_bytes() for path in (folder / "state").glob("*.db*"))

    with fake(folder) as daemon:
        submit(daemon, [noul(f"finished {'long ' * (n * 100)}") for n in range(30)])
        all_ended(daemon)
        submit(daemon, [noul(f"abandoned steps=100000 {n}") for n in range(50)], batch="slow")
        running(daemon)
        assert on_disk(b"abandoned") and not on_disk(b"finished long")
        assert daemon.client.request("POST", f"{JOBS}/cancel", batch="slow") == {"cancelled": 50}
        until(lambda: not (status := daemon.client.status())["running"] and not status["queue"])
        assert not on_disk(b"abandoned")
        assert listing(daemon)["counts"] == {"waiting": 0, "done": 30, "failed": 0, "cancelled": 50}


def test_a_job_that_kills_its_worker_is_tried_again_and_then_fails_alone(folder):
    with fake(folder) as daemon:
        submit(daemon, [noul("die"), noul("fine"), noul(deadline_s=0.0001)])
        bad, good, late = all_ended(daemon)
    assert (bad["error"]["error_type"], good["state"]) == ("worker_died", "done")
    assert late["error"]["error_type"] == "deadline_exceeded"
    assert len(journal(folder, "call")) == 3 + 1


def test_a_locked_store_refuses_new_jobs_and_loses_no_old_one(folder):
    with fake(folder) as daemon:
        submit(daemon, [noul("steps=50")])
        running(daemon)
        with closing(sqlite3.connect(folder / "state/jobs.db")) as other:
            other.execute("BEGIN EXCLUSIVE")
            assert failure(submit, daemon, [noul()]).fault is Fault.STORAGE
            assert daemon.client.judge(noul())
        assert [job["state"] for job in all_ended(daemon)] == ["done"]


def test_results_go_once_their_retention_has_passed(folder):
    with fake(folder) as daemon:
        submit(daemon, [noul()])
        all_ended(daemon)
    with fake(folder) as daemon:
        assert listing(daemon)["jobs"]
    with fake(folder, limits={"keep_results": "0.01s"}) as daemon:
        until(lambda: not listing(daemon)["jobs"])


def test_no_copy_of_an_ended_input_lingers_among_thousands(tmp_path):
    """SQLite moves rows between pages, and does not wipe the places that they were moved from."""
    rng = random.Random(0)
    inputs = [f"<secret {n}>{'x' * rng.randrange(300)}".encode() for n in range(4000)]
    order = sorted(range(4000), key=lambda n: n + rng.choice([0, 0, 200]))

    async def check():
        await store.prune(60)
        ids = await store.add(
            "b", [Submission(n, Priority.NORMAL, r) for n, r in enumerate(inputs)]
        )
        for count, n in enumerate(order, start=1):
            await store.end(ids[n], JobState.DONE)
            if count % 200 == 0:
                stored = b"".join(path.read_bytes() for path in tmp_path.glob("*.db*"))
                found = set(map(int, re.findall(rb"<secret (\d+)>", stored)))
                assert found <= set(order[count:]) and len(found) >= 0.9 * (4000 - count)

    with closing(JobStore(tmp_path)) as store:
        asyncio.run(check())
