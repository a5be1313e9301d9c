"""Admission and pressure through the socket. The tests in tests/system use a real kernel's."""

import asyncio
import json
import sqlite3
from contextlib import closing

from scheduler.daemon.storage import history
from scheduler.errors import Fault
from scheduler.units import GIB, MIB
from tests.support.daemons import (
    command,
    failure,
    fake,
    fake_model,
    journal,
    noul,
    send_only,
    set_memory,
    until,
    workers,
)

AUTO = {"residency": "auto"}


def both(daemon):
    for model in ("gen", "judge") * 2:
        daemon.client.judge(noul(model=model))
    return daemon.client.status()


def test_both_stay_when_they_fit_and_pressure_sheds_everything_in_turn(folder):
    set_memory(folder)
    with fake(folder, memory=AUTO) as daemon:
        assert (both(daemon)["loads"], len(workers(daemon))) == (2, 3)
        thrashing = {"swap_in_bytes": 50 * MIB, "swap_out_bytes": 50 * MIB}
        set_memory(folder, free_bytes=2 * GIB, per_s=thrashing)
        until(lambda: not workers(daemon))
        until(lambda: daemon.client.status()["memory"]["pressure"] == "hold")
        account = daemon.client.judge(noul("gen=0.5"))["hotseat"]
        assert (account["reason"], account["degraded"]) == ("pressure", True)
        with send_only(daemon, "/v1/systemone", noul(priority="background")):
            [row] = until(lambda: daemon.client.status()["queue"])
            assert row["waiting_for"]["reason"] == "pressure"
            assert "background work waits" in " ".join(
                command(daemon.config, "status").stdout.split()
            )


def test_a_failing_sensor_is_reported_and_one_model_is_kept(folder):
    (folder / "memory.json").write_text("garbage")
    with fake(folder, memory=AUTO) as daemon:
        status = both(daemon)
        assert "sensor fails" in command(daemon.config, "status").stdout
    assert (status["loads"], status["resident"]) == (4, ["judge"])


def test_a_model_that_cannot_fit_is_refused_with_the_numbers(folder):
    set_memory(folder, wired_bytes=2 * GIB)
    huge = fake_model(folder, "judge") | {"footprint": "13GiB"}
    with fake(
        folder, memory=AUTO, models={"gen": fake_model(folder, "gen"), "judge": huge}
    ) as daemon:
        error = failure(daemon.client.judge, noul(model="judge"))
        assert daemon.client.judge(noul("gen=0.5"))["hotseat"]["reason"] == "over_machine"
    assert error.fault is Fault.NO_ROOM
    assert all(part in error.message for part in ("13.00 GiB", "614 MiB more", "smaller `context`"))
    assert journal(folder, "load") == [("gen", "load")]


def test_the_budget_caps_the_total(folder):
    with fake(folder, {"anonymous_mib": 100}, memory=AUTO | {"budget": "200MiB"}) as daemon:
        assert both(daemon)["loads"] == 4


def test_a_leaking_worker_is_reported_and_recycled_between_jobs(folder):
    with fake(folder) as daemon:
        daemon.client.judge(noul())
        until(lambda: daemon.client.status()["models"]["gen"]["costs"]["peak"])
        assert daemon.client.judge(noul("leak=200 steps=100"))
        until(lambda: not daemon.client.status()["resident"])
        model = daemon.client.status()["models"]["gen"]
    assert model["last_runaway"]["reason"] == "growing"
    assert model["needed_bytes"] < 100 * MIB


def test_an_idle_model_is_unloaded_and_comes_back(folder):
    models = {"gen": fake_model(folder, "gen") | {"idle_unload": "0.2s"}}
    with fake(folder, models=models, judge=None) as daemon:
        for _ in range(2):
            daemon.client.judge(noul())
            until(lambda: not daemon.client.status()["resident"])
    assert len(journal(folder, "load")) == 2


def test_history_has_every_decision_and_no_text(folder):
    secret = noul("gen=0.5 swordfish")
    secret["questions"] = {"swordfish": {"type": "noul", "instructions": "swordfish?"}}
    with fake(folder) as daemon:
        daemon.client.judge(secret)
        failure(daemon.client.judge, noul("gen.mass=0.001 swordfish", "gen"))
    with closing(sqlite3.connect(folder / "state" / history.FILE_NAME)) as database:
        events = database.execute("SELECT kind, facts FROM events").fetchall()
        assert database.execute("SELECT count(*) FROM samples").fetchone()[0] >= 1
    kinds = {
        "arrived",
        "load",
        "loaded",
        "start",
        "finished",
        "unload",
        "unloaded",
        "routed",
        "ended",
    }
    assert {kind for kind, _ in events} >= kinds
    assert json.loads(dict(events)["arrived"])["prompt_tokens"] > 0
    files = [daemon.log, *(path for path in (folder / "state").rglob("*") if path.is_file())]
    assert not any(b"swordfish" in path.read_bytes() for path in files)


def test_history_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setitem(history.MOST_ROWS, "events", 100)
    store = history.History(tmp_path)
    for batch in range(5):
        for _ in range(70):
            store.event("test", f"job{batch}")
        asyncio.run(store.flush({}))
    assert len(asyncio.run(store.trail("job4"))["events"]) == 70
    assert len(asyncio.run(store.trail("job3"))["events"]) == 30
    store.close()


def test_status_tells_mapped_from_anonymous_memory_and_names_its_source(folder):
    with fake(folder, {"mapped_mib": 60, "anonymous_mib": 150}) as daemon:
        daemon.client.judge(noul())
        footprint = daemon.client.status()["models"]["gen"]["footprint"]
        shown = " ".join(command(daemon.config, "status").stdout.split())
    assert 60 * MIB <= footprint["mapped_bytes"] < 150 * MIB <= footprint["anonymous_bytes"]
    assert footprint["source"] in shown and "mapped" in shown.lower()
