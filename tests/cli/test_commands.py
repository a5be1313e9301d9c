import json
import signal
import subprocess

import pytest

from scheduler.launch import HOTSEAT
from tests.support.daemons import command, fake, fake_settings, journal, noul, until


@pytest.fixture(scope="module")
def config(module_folder):
    with fake(module_folder) as daemon:
        yield daemon.config


@pytest.mark.parametrize(
    "line", [["status"], ["judge", "Is it?"], ["generate", "Hi"], ["explain", "x"]]
)
def test_with_no_daemon_a_command_says_how_to_start_one(folder, line):
    done = command(fake_settings(folder), *line, stdin="text")
    assert (
        done.returncode == 2 and "hotseat serve" in done.stderr and "Traceback" not in done.stderr
    )


def test_judge_prints_the_answer_and_who_gave_it(config):
    piped = command(config, "judge", "Is it?", stdin="gen=0.6 judge=0.1\n")
    assert (piped.returncode, piped.stdout) == (0, "no\tP(yes) 0.100\tjudge (judge, close call)\n")
    chosen = command(config, "judge", "--state", "-x", "--choice", "a=An A", "--choice", "b")
    assert chosen.stdout.startswith("a\tP 0.950")
    scored = command(config, "judge", "--state", "x", "--level", "low", "--level", "high", "--json")
    assert json.loads(scored.stdout)["answers"]["answer"]["score"] == pytest.approx(0.05)
    named = command(config, "judge", "?", "--state", "x", "--model", "judge", "--threshold", 0.99)
    assert named.stdout.startswith("no")


def test_explain_tells_where_a_job_went_and_what_it_waited_for(config):
    command(config, "judge", "?", "--state", "x")
    job = command(config, "judge", "?", "--state", "gen=0.6").stderr.split()[-1]
    told = command(config, "explain", job).stdout
    assert "judge answered 1 question because the generator's read was a close call" in told
    assert "margin log odds 0.41" in told and "gen had to leave" in told and "Loading judge" in told
    assert "has no job" in command(config, "explain", "nothing").stderr


def test_generate_and_status(config):
    assert command(config, "generate", stdin="steps=3").stdout == "1 2 3 \n"
    assert json.loads(command(config, "generate", "Hi", "--json").stdout)["model"] == "gen"
    status = json.loads(command(config, "status", "--json").stdout)
    assert status.keys() >= {"resident", "running", "queue", "memory", "loads"}
    assert "Anonymous" in command(config, "status").stdout


def test_purge_deletes_snapshots(config):
    snapshot = config.parent / "state/snapshots/v1-a-1-b-c.used"
    snapshot.write_text("prompt")
    assert json.loads(command(config, "purge", "--json").stdout)["snapshots"] == 1
    assert not snapshot.exists()


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (noul("gen=0.9", questions=3), 0),
        (noul("gen=0.1", questions=3), 1),
        (noul("gen=0.1", threshold=0.01), 0),
        (noul("steps=100000"), 3),
        (noul(model="unknown"), 2),
        ("not a request", 2),
    ],
)
def test_the_hooks_exit_codes(config, request_, code):
    done = command(config, "judge", "--deadline", 2, stdin=json.dumps(request_))
    assert done.returncode == code, done.stderr


def test_a_mistyped_flag_is_not_taken_for_a_no(config):
    assert command(config, "judge", "--dedline", 2).returncode == 2


def test_the_hook_returns_with_the_daemon_down_or_frozen_or_its_input_left_open(folder):
    request = json.dumps(noul())
    with fake(folder) as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            frozen = command(daemon.config, "judge", "--deadline", 1, "--json", stdin=request)
        finally:
            daemon.process.send_signal(signal.SIGCONT)
    assert json.loads(frozen.stdout)["error"]["error_type"] == "deadline_exceeded"
    down = command(daemon.config, "judge", "--deadline", 1, stdin=request)
    with subprocess.Popen([*HOTSEAT, "judge", "--deadline", "1"], stdin=subprocess.PIPE) as waiting:
        assert [frozen.returncode, down.returncode, waiting.wait(30)] == [3, 3, 3]


def test_a_file_is_judged_in_order_and_resumes(folder):
    rows = folder / "rows.csv"
    rows.write_text("id,state\n" + "".join(f"r{n},steps=3 gen=0.{900 + n}\n" for n in range(60)))
    with fake(folder) as daemon:
        line = ["judge", "Is it?", "--file", str(rows), "--json"]
        with subprocess.Popen([*HOTSEAT, *line, "--config", daemon.config]) as interrupted:
            until(lambda: len(journal(folder, "call")) > 5)
            interrupted.kill()
        results = list(map(json.loads, command(daemon.config, *line).stdout.splitlines()))
        assert len(journal(folder, "call")) == 60
        command(daemon.config, *line, "--fresh")
        assert len(journal(folder, "call")) == 120
    assert [(row["id"], row["line"]) for row in results] == [(f"r{n}", n + 2) for n in range(60)]
    assert results[59]["result"]["answers"]["answer"]["noul"] == pytest.approx(0.959)


def test_rows_may_carry_their_own_questions_and_a_bad_one_is_named(config, folder):
    rows = [
        {"state": "a", "question": "Is it?", "id": "\x1b[2J"},
        {"state": "gen.mass=0.001", "model": "gen", "questions": noul()["questions"]},
        {"state": 5, "question": {"type": "choice", "criteria": {"x": None, "y": None}}},
    ]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = command(config, "judge", "--file", folder / "rows.jsonl")
    first, second, third = done.stdout.splitlines()
    assert done.returncode == 3 and first.startswith("\\x1b[2J\tyes")
    assert second.startswith("line 2\terror") and third.startswith("line 3\tx")
    (folder / "rows.jsonl").write_text('\n{"state": "a", "question": {"type": "maybe"}}')
    assert "Line 2" in command(config, "judge", "--file", folder / "rows.jsonl").stderr


def test_simulate_a_built_in_workload_and_the_daemons_own_history(folder):
    assert "Simulated: quiet" in command(None, "simulate", "--workload", "quiet").stdout
    with fake(folder) as daemon:
        assert command(daemon.config, "simulate", "--workload", "history").returncode == 2
        for model in ("gen", "judge") * 3:
            daemon.client.judge(noul(model=model))
    done = command(daemon.config, "simulate", "--workload", "history", "--json")
    result = json.loads(done.stdout)["workloads"]["history"]
    assert result["orders"]["hotseat"]["mean_loads"] >= 2 and result["real_waiting_s"] > 0


def test_the_demo_reads_some_for_free_sends_some_to_the_judge_and_makes_sense(models):
    result = json.loads(command(None, "demo", "--json").stdout)
    judgments = [judgment for turn in result["rounds"] for judgment in turn["judgments"]]
    assert {j["reply"]["hotseat"]["route"] for j in judgments} == {"generator", "judge"}
    assert all(j["reply"]["answers"]["fits"]["passed"] == j["label"] for j in judgments)
    assert "stand-ins" in command(None, "demo").stdout
