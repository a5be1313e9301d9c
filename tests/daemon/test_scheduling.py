"""Deadlines, urgency and retries, through the socket."""

from concurrent.futures import ThreadPoolExecutor

from scheduler.errors import Fault
from tests.support.daemons import (
    chat,
    command,
    failure,
    fake,
    http,
    journal,
    noul,
    running,
    send_only,
    until,
)


def measured(daemon):
    """Leaves the judge resident, and the costs of both models known."""
    daemon.client.judge(noul(model="gen")), daemon.client.judge(noul(model="judge"))


def test_a_cold_model_is_refused_at_once_and_then_loaded(folder):
    with fake(folder, {"load_s": 1.5}) as daemon, http(daemon) as client:
        measured(daemon)
        response = client.post("/v1/systemone", json=noul(model="gen", deadline_s=1))
        assert response.status_code == 412
        assert "a switch takes" in response.json()["detail"]["message"]
        until(lambda: daemon.client.status()["resident"] == ["gen"])
        assert daemon.client.judge(noul(model="gen", deadline_s=1))


def test_auto_takes_the_best_answer_that_can_arrive_in_time(folder):
    with fake(folder, {"load_s": 1.5}) as daemon:
        measured(daemon)
        scaled = noul(deadline_s=1, threshold={"gen": 0.5, "judge": 0.5})
        from_judge = daemon.client.judge(scaled)
        until(lambda: daemon.client.status()["resident"] == ["gen"])
        close_call = daemon.client.judge(noul("gen=0.5", deadline_s=1))
        assert daemon.client.status()["resident"] == ["gen"]
        daemon.client.judge(noul(model="judge"))
        assert (
            failure(daemon.client.judge, noul(deadline_s=1, threshold=0.5)).fault is Fault.DEADLINE
        )
    for reply, model in ((from_judge, "judge"), (close_call, "gen")):
        account = reply["hotseat"]
        assert (reply["model"], account["reason"], account["degraded"]) == (model, "deadline", True)


def test_a_deadline_ends_work_that_was_slower_than_expected_or_returns_part_of_it(folder):
    request = noul(questions=3, deadline_s=1)
    request["questions"]["q1"]["instructions"] = "steps=100000"
    with fake(folder) as daemon:
        daemon.client.judge(noul())
        assert failure(daemon.client.judge, request).fault is Fault.DEADLINE
        request["hotseat"]["partial"] = True
        reply = daemon.client.judge(request)
        late_text = failure(daemon.client.chat, chat("steps=100000", hotseat={"deadline_s": 0.5}))
    assert (list(reply["answers"]), reply["hotseat"]["unanswered"]) == (["q0"], ["q1", "q2"])
    assert late_text.fault is Fault.DEADLINE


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


def test_identical_judgments_in_flight_are_computed_once(folder):
    with fake(folder) as daemon, ThreadPoolExecutor() as pool:
        replies = list(pool.map(daemon.client.judge, [noul("steps=30", questions=2)] * 3))
        assert len(journal(folder, "call")) == 2
        daemon.client.judge(noul("steps=30", questions=2))
    assert replies[0]["answers"] == replies[1]["answers"] == replies[2]["answers"]
    assert len(journal(folder, "call")) == 4


def test_a_retry_after_a_time_out_keeps_the_questions_that_were_finished(folder):
    request = noul("steps=20", questions=6)
    with fake(folder) as daemon:
        with send_only(daemon, "/v1/systemone", request):
            until(lambda: len(journal(folder, "call")) >= 4)
        until(lambda: not daemon.client.status()["running"])
        assert len(daemon.client.judge(request)["answers"]) == 6
    assert len(journal(folder, "call")) <= 6 + 1


def test_two_clients_that_take_turns_cause_few_loads(folder):
    def agent(model):
        return [daemon.client.judge(noul(f"{n}", model)) for n in range(60)]

    with fake(folder, {"load_s": 0.2}) as daemon, ThreadPoolExecutor() as pool:
        list(pool.map(agent, ["gen", "judge"]))
    assert len(journal(folder, "load")) <= 10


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
