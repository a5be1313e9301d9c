"""eval, teach and audits, with fake models whose quality each row dictates."""

import http.server
import json
import random
import signal
import subprocess
import threading

import pytest
from scipy.special import expit

from scheduler.errors import Fault
from scheduler.launch import HOTSEAT
from tests.support.daemons import chat, command, failure, fake, journal, noul, until

ASKED = ("--question", "Is it 0?")
QUICK = {"step_s": 0}


def state(rng, truth, judge_gap):
    """The generator says little above 0.2, and the judge little below 0.5."""
    gen, judge = (rng.gauss(gap * (truth - 0.5), 1) for gap in (1.5, judge_gap))
    return f"gen={expit(gen - 3):.5f} judge={expit(judge + 2):.5f}"


def write(folder, count=300, judge_gap=3, seed=0, labelled=True, more=""):
    rng, path = random.Random(seed), folder / "rows.jsonl"
    rows = ({"state": state(rng, n % 2, judge_gap) + more, "label": n % 2} for n in range(count))
    lines = (json.dumps(row if labelled else {"state": row["state"]}) for row in rows)
    path.write_text("\n".join(lines))
    return path


def run(daemon, *line):
    done = command(daemon.config, *line, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_eval_finds_a_better_judge_and_writes_a_page_and_a_table(folder):
    hostile = " <script>alert(1)</script>"
    variants = [{"name": hostile, "wording": "Really?"}, {"temperature": 2}, {"answer": "written"}]
    (folder / "variants.json").write_text(json.dumps(variants))
    with fake(folder, QUICK) as daemon:
        line = ("eval", write(folder), *ASKED, "--variants", folder / "variants.json")
        result = run(daemon, *line, "--html", folder / "page.html", "--export", folder / "out.csv")
        calls = len(journal(folder, "call"))
        assert "The judge is worth loading" in command(daemon.config, *line).stdout
        assert len(journal(folder, "call")) == calls
    systems, steps = result["systems"], result["ablation"]["steps"]
    assert result["verdict"]["outcome"] == "judge_is_better" and len(systems) == 4
    assert systems["Judge"]["quality"] > 0.95 > systems["Read"]["quality"] > 0.8
    assert systems["Written"]["quality"] == 0.5
    assert 0 < systems["Auto"]["judge_share"] < 0.2
    assert result["controls"]["shuffled_labels"]["value"] == pytest.approx(0.5, abs=0.02)
    assert (
        result["noise"]["Judge"]["largest_shift"] == 0 and result["costs"]["fit_together"] is False
    )
    assert result["rows"] + result["ablation"]["rows"] == 300
    assert [step["change"]["high"] < 0 for step in steps[1:]] == [False, False, True]
    page = (folder / "page.html").read_text()
    assert "<svg" in page and "<script" not in page and "Quality against cost" in page
    assert len((folder / "out.csv").read_text().splitlines()) == result["rows"] + 1


def test_few_rows_cannot_tell_one_class_is_refused_and_a_failed_row_is_named(folder):
    with fake(folder, QUICK) as daemon:
        rows = write(folder, 20)
        rows.write_text(rows.read_text() + '\n{"state": "judge.mass=0.001", "label": 1}')
        result = run(daemon, "eval", rows, *ASKED)
        assert (result["verdict"]["outcome"], result["rows"]) == ("cannot_tell", 20)
        assert "(line 21)" in result["notes"][0]
        assert "Too few rows" in command(daemon.config, "teach", rows, *ASKED).stderr
        assert "Only one class" in command(daemon.config, "eval", write(folder, 1), *ASKED).stderr


def test_an_interrupted_run_loses_no_finished_row(folder):
    with fake(folder, {"step_s": 0.03}) as daemon:
        line = ["teach", write(folder, 60), *ASKED, "--no-head"]
        whole = [*HOTSEAT, *line, "--config", daemon.config]
        with subprocess.Popen(whole, stderr=subprocess.PIPE, text=True) as process:
            until(lambda: len(journal(folder, "end")) > 30)
            process.send_signal(signal.SIGINT)
            assert "resume" in process.communicate()[1] and process.returncode == 130
        run(daemon, *line)
    assert 120 <= len(journal(folder, "call")) <= 122  # two rows are under way at a time


def test_a_lesson_puts_both_models_on_one_scale_and_sends_only_close_calls(folder):
    with fake(folder, QUICK) as daemon:
        (one := folder / "one.csv").write_text("state\ngen=0.9\n")
        assert "lesson" not in command(daemon.config, "judge", ASKED[1], "--file", one).stdout
        taught = run(daemon, "teach", write(folder), *ASKED, "--lesson", "mine")
        assert "lesson mine" in command(daemon.config, "judge", ASKED[1], "--file", one).stdout
        assert taught["routing"]["asks_judge"] and 0.1 < taught["routing"]["judge_share"] < 0.8

        def ask(text, model="auto", **options):
            return daemon.client.judge(noul(text, model, **options))["answers"]["q0"]

        middle = "gen=0.047 judge=0.88"
        assert ask(middle, "gen")["noul"] == pytest.approx(0.5, abs=0.1)
        assert ask(middle, "judge")["noul"] == pytest.approx(0.5, abs=0.15)
        assert ask("gen=0.9 judge=0.99")["hotseat"]["reason"] == "judge_no_worse"
        daemon.client.chat(chat())
        clear, close = ask("gen=0.9"), ask("gen=0.047 judge=0.2")
        assert (clear["hotseat"]["route"], clear["passed"]) == ("generator", True)
        assert (close["hotseat"]["route"], close["passed"]) == ("judge", False)
        assert close["hotseat"]["lesson"] == {"name": "mine", "used": True}
        own = ask(middle, "gen", threshold=0.04)
        assert own["noul"] == pytest.approx(0.047) and own["passed"]
        assert own["hotseat"]["lesson"]["reason"] == "own_threshold"
        assert not ask(middle, "judge", threshold=0.8, lesson="mine")["passed"]
        assert "lesson" not in ask(middle, lesson=False)["hotseat"]
        family = daemon.client.judge(noul(middle, "gen", questions=2, lesson="mine"))
        assert family["answers"]["q1"]["noul"] == family["answers"]["q0"]["noul"]
        other = noul(lesson="mine") | {
            "questions": {"q": {"type": "score", "criteria": ["a", "b"]}}
        }
        assert failure(daemon.client.judge, other).fault is Fault.INVALID_REQUEST
        held_out = run(daemon, "eval", write(folder, 400, seed=1), *ASKED)["systems"]
        assert held_out["Auto"]["quality"] > held_out["Judge"]["quality"] - 0.035
        run(daemon, "teach", "--remove", "mine")
        assert run(daemon, "teach", "--list")["lessons"] == []
        assert ask(middle, "gen")["noul"] == pytest.approx(0.047)


def test_a_judge_that_is_no_better_is_never_loaded(folder):
    with fake(folder, QUICK) as daemon:
        run(daemon, "teach", write(folder, judge_gap=1), *ASKED)
        for number in range(1, 20):
            reply = daemon.client.judge(noul(f"gen={number / 100} gen.mass=0.3"))
            assert (reply["model"], reply["hotseat"]["reason"]) == ("gen", "judge_no_better")
    assert journal(folder, "load") == [("gen", "load"), ("judge", "load"), ("gen", "load")]


def test_with_no_labels_the_judge_teaches_in_one_load_and_a_new_judge_is_not_trusted(folder):
    with fake(folder, QUICK) as daemon:
        taught = run(daemon, "teach", write(folder, labelled=False), *ASKED)
        assert "model-labelled by judge" in taught["notes"][0]
        assert journal(folder, "load") == [("gen", "load"), ("judge", "load")]
        daemon.client.chat(chat())
        (folder / "judge.model").write_text('{"name": "judge", "version": 2}\n')
        reasons = {
            daemon.client.judge(noul(f"gen={share}"))["hotseat"]["reason"]
            for share in (0.001, 0.005, 0.02, 0.05)
        }
        assert "stale_lesson" in reasons and len(journal(folder, "load")) == 3
    (folder / "state/lessons/broken.json").write_text("{")
    with fake(folder, QUICK) as daemon:
        listed = run(daemon, "teach", "--list")
        assert len(listed["lessons"]) == 1 and listed["unreadable"] == ["broken"]


def test_a_hosted_yardstick_is_retried_a_few_times_only(folder, monkeypatch):
    asked = []

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(
                (
                    self.rfile.read(int(self.headers["content-length"])),
                    self.headers["authorization"],
                )
            )
            self.send_error(503)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("YARDSTICK_API_KEY", "key")
    with http.server.HTTPServer(("127.0.0.1", 0), Busy) as server, fake(folder, QUICK) as daemon:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"systemone:http://127.0.0.1:{server.server_port}"
        done = command(
            daemon.config, "eval", write(folder, 1, labelled=False), *ASKED, "--yardstick", url
        )
        server.shutdown()
    assert "status 503" in done.stderr and len(asked) == 4 and asked[0][1] == "Bearer key"


AUDITS = {"enabled": True, "share": 1, "idle": 0.2}


def audits(daemon):
    return daemon.client.status()["audits"]


def test_audits_show_agreement_and_drift(folder):
    with fake(folder, QUICK, memory=None, audits=AUDITS) as daemon:
        for number in range(100):
            daemon.client.judge(noul(f"{number} gen=0.9 judge={0.9 if number < 80 else 0.1}"))
        until(lambda: audits(daemon)["audited"] == 100)
        assert (audits(daemon)["agreement"], audits(daemon)["drift"]) == pytest.approx((0.8, -0.4))
        until(lambda: daemon.client.status()["resident"] == ["gen"])
        assert "agreed with 80%" in " ".join(command(daemon.config, "status").stdout.split())


def test_an_audit_displaces_no_generator_and_gives_way_even_while_loading(folder):
    with fake(folder, QUICK, audits=AUDITS) as daemon:
        daemon.client.judge(noul())
        until(lambda: "displace" in (audits(daemon)["held_by"] or ""))
        assert daemon.client.status()["loads"] == 1
    with fake(folder, QUICK, memory=None, audits=AUDITS) as daemon:
        (folder / "judge.model").write_text('{"name": "judge", "load_s": 600}\n')
        daemon.client.judge(noul())
        until(lambda: daemon.client.status()["models"]["judge"]["state"] == "loading")
        assert daemon.client.chat(chat(hotseat={"deadline_s": 30}))["model"] == "gen"
        assert audits(daemon)["waiting"] == 1
