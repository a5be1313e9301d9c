"""Pauses in a real worker, and the queue as the commands show it."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.daemons import (
    chat,
    command,
    fake,
    noul,
    running,
    send_only,
    until,
)


def test_an_interactive_judgment_does_not_wait_for_a_generation(folder):
    with fake(folder) as daemon, ThreadPoolExecutor() as pool:
        long = pool.submit(daemon.client.chat, chat("steps=150"))
        running(daemon)
        daemon.client.judge(noul(priority="interactive"))
        assert not long.done()
        text = long.result()["choices"][0]["message"]["content"]
        told = command(daemon.config, "explain", long.result()["id"]).stdout
    assert text.split() == [str(n) for n in range(1, 151)]
    assert "paused 1 time" in told


def test_paused_work_can_be_dropped(folder):
    urgent = noul("steps=100", priority="interactive")
    with fake(folder) as daemon, ThreadPoolExecutor() as pool:
        with send_only(daemon, "/v1/chat/completions", chat("steps=100000")):
            running(daemon)
            reply = pool.submit(daemon.client.judge, urgent)
            [row] = until(
                lambda: [r for r in daemon.client.status()["queue"] if r["priority"] == "normal"]
            )
            assert row["waiting_for"]["reason"] == "paused"
        assert reply.result() and daemon.client.judge(noul(model="judge"))


def test_status_shows_each_jobs_place_and_expected_start(folder):
    with fake(folder) as daemon, send_only(daemon, "/v1/systemone", noul("steps=100000")):
        running(daemon)
        with (
            send_only(daemon, "/v1/systemone", noul(model="judge", questions=3)),
            send_only(daemon, "/v1/systemone", noul("Another.")),
        ):
            status = until(lambda: (s := daemon.client.status())["waiting_jobs"] == 2 and s)
            told = command(daemon.config, "explain", status["queue"][1]["job"]).stdout
            shown = command(daemon.config, "status").stdout
    first, second = status["queue"]
    assert [(row["place"], row["model"], row["tasks"]) for row in (first, second)] == [
        (1, "gen", 1),
        (2, "judge", 3),
    ]
    assert first["expected_start_s"] < second["expected_start_s"]
    assert status["oldest_wait_s"] > 0
    assert "number 2 in the queue" in told and second["job"] in shown
