"""`hotseat jobs`, and what `judge --file` reuses."""

import json

from scheduler.cli.batch import judge_file
from scheduler.errors import Fault, HotseatError
from scheduler.judging.ready_formats import FORMATS
from scheduler.launch import launch
from tests.support.daemons import FAKE, command, fake, fake_model, journal, noul, until
from tests.support.fuzz import LESSON
from tests.support.lasting import JOBS, all_ended, listing, submit
from tests.support.virtual import virtual


def test_failed_jobs_are_listed_run_again_and_deleted(folder):
    def jobs(*line):
        return command(daemon.config, "jobs", *line)

    file, away = folder / "gen.model", folder / "away"
    with fake(folder, limits={"wait_for_model": "1s"}) as daemon:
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


def test_stored_answers_are_reused_only_while_all_that_they_depend_on_is_the_same(folder):
    def asked_again():
        calls = len(journal(folder, "call"))
        assert judge_file(daemon.client, rows, "state", [], None, dict, False, True) == 0
        return len(journal(folder, "call")) > calls

    rows = folder / "rows.jsonl"
    rows.write_text(json.dumps(noul(format="mine")))
    mine = {"version": 1, "prompt": "{{ state }} {{ instructions }}"}
    with fake(folder, formats={"mine": mine}) as daemon:
        assert asked_again() and not asked_again()
        fake_model(folder, "judge", replaced=True)  # with no request that would show that
        assert asked_again() and not asked_again()
        for threshold in (0.5, 0.6):
            daemon.client.request("POST", "/hotseat/lessons", LESSON | {"threshold": threshold})
            assert asked_again()
    config = daemon.config
    with launch(config, FAKE) as daemon:
        assert not asked_again()
    config.write_text(config.read_text().replace("version = 1", "version = 2"))
    with launch(config, FAKE) as daemon:
        assert asked_again()


def test_a_file_waits_for_an_absent_engine_and_says_so_once(folder, monkeypatch, capsys):
    errors = [HotseatError(Fault.ENGINE_AWAY, "It does not answer.")] * 2
    (rows := folder / "rows.jsonl").write_text(json.dumps(noul()))

    def basis(*_):
        if errors:
            raise errors.pop()
        return "a basis"

    with fake(folder) as daemon:
        monkeypatch.setattr(daemon.client, "basis", basis)
        assert judge_file(daemon.client, rows, "state", [], None, dict, False, True) == 0
    assert capsys.readouterr().err.count("It does not answer.") == 1


async def test_a_new_version_of_a_ready_format_or_of_hotseat_is_a_new_basis(folder, monkeypatch):
    async def basis(**asked):
        return (await daemon.request("POST", f"{JOBS}/basis", asked))["basis"]

    async with virtual(folder) as daemon:
        first, without_lessons = await basis(), await basis(lesson=False)
        await daemon.request("POST", "/hotseat/lessons", LESSON)
        assert await basis(lesson=False) == without_lessons
        seen = [first, await basis(), await basis(model="gen"), await basis(format="jevk5")]
        monkeypatch.setitem(FORMATS, "chat", FORMATS["chat"].model_copy(update={"version": 99}))
        seen.append(await basis())
        monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
        seen.append(await basis())
    assert len(set(seen)) == len(seen)
