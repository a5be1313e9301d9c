"""What a released hotseat stored opens whole.

Each folder here was written by that release, on the stand-in models, and must never be renewed.
`replies.json` is what its daemon said about the state, just before it was stopped.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from scheduler.core.costs import Costs
from scheduler.daemon.storage.history import History
from scheduler.daemon.storage.profile import profiled_costs
from scheduler.evaluation.store import AnswerStore
from scheduler.memory.sample import Footprint
from tests.support.daemons import command, real
from tests.support.lasting import all_ended

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/replies.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def said(request, folder):
    shutil.copytree(request.param / "state", folder / "state")
    return json.loads((request.param / "replies.json").read_text())


def test_jobs_history_and_a_lesson_with_a_head_are_served(folder, models, said):
    with real(folder, models, limits={"keep_results": "never"}) as daemon:
        jobs = all_ended(daemon)
        history = daemon.client.request("GET", f"/hotseat/jobs/{said['history']['job']}/history")
        lessons = daemon.client.request("GET", "/hotseat/lessons")
        answer = daemon.client.judge(said["request"])["answers"]["q"]
        report = json.loads(command(daemon.config, "report", "--since", "36500d", "--json").stdout)
    assert [job["state"] for job in said["jobs"]] == ["done", "failed", "waiting", "cancelled"]
    for then, now in zip(said["jobs"], jobs, strict=True):
        if then["state"] == "waiting":
            assert (now["id"], now["result"]["model"]) == (then["id"], "small")
        else:
            assert now == then
    assert said["history"].items() <= history.items() and lessons == said["lessons"]
    assert (
        answer["hotseat"] == said["answer"]["hotseat"] and answer["hotseat"]["lesson"]["head_layer"]
    )
    assert answer["noul"] == pytest.approx(said["answer"]["noul"], abs=0.01)
    assert report["jobs"] > 180


def test_costs_the_profile_and_the_answers_of_eval_are_read(folder, said):
    state = folder / "state"
    with closing(History(state)) as history:
        for costs in said["costs"]:
            read = history.costs(costs.pop("model"), costs.pop("identity"))
            assert read == Costs(**costs | {"peak": Footprint(**costs["peak"])})
    measured = json.loads((state / "profile.json").read_text())["models"]
    assert {key: costs.load_s for key, costs in profiled_costs(state).items()} == {
        (name, model["identity"]): model["load_s"] for name, model in measured.items()
    }
    with closing(sqlite3.connect(state / "evals.db")) as database, database:
        database.execute("UPDATE answers SET expires_at_s = 1e12")
        stored = database.execute("SELECT key, answer FROM answers").fetchall()
    answers = AnswerStore(state)
    assert stored and all(answers.get(key) == json.loads(answer) for key, answer in stored)
