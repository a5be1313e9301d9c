"""`hotseat jobs`, and what `judge --file` reuses."""

import json

from tests.support.daemons import command, fake, noul, until
from tests.support.lasting import all_ended, listing, submit


def test_failed_jobs_are_listed_run_again_and_deleted(folder):
    def jobs(*line):
        return command(daemon.config, "jobs", *line)

    file, away = folder / "gen.model", folder / "away"
    with fake(folder, limits={"wait_for_model": "1s"}) as daemon:
        daemon.client.judge(noul())
        file.rename(away)
        ids = submit(daemon, [noul(f"{n}") for n in range(5)], batch="b")["jobs"]
        assert {job["state"] for job in all_ended(daemon)} == {"failed"}
        away.rename(file)
        until(lambda: daemon.client.status()["models"]["gen"]["error"] is None)
        first = jobs("list", "--state", "failed").stdout.splitlines()[0]
        assert first.startswith(f"{ids[0]}\tb\t0\tfailed\t") and "no file" in first
        assert daemon.client.retry_jobs(job=ids[0]) == 1
        assert jobs("retry", ids[1]).stdout == "Jobs that will run again: 1.\n"
        assert daemon.client.retry_jobs(batch="other") == 0 and daemon.client.retry_jobs() == 3
        assert {job["state"] for job in all_ended(daemon)} == {"done"}
        assert "Say which jobs" in jobs("delete").stderr
        assert json.loads(jobs("cancel", "--batch", "b", "--json").stdout) == {"cancelled": 0}
        assert jobs("delete", "--state", "done").stdout == "Jobs deleted: 5.\n"
        assert listing(daemon)["jobs"] == []
