"""eval and teach, as commands, on a real model."""

import json
import os
import shutil
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from scheduler.engines.work import Call, Done, Head, Order, Suspended
from scheduler.launch import launch, write_settings
from tests.support.daemons import command, failure
from tests.support.engines import bench, chat, read
from tests.support.messages import QUESTION, message, write_messages
from tests.support.ollama import free_port
from tests.support.prose import prose

WORDS = ("bread", "harbour", "violin", "tiger")


def asking(state, **options):
    questions = {"q": {"type": "noul", "instructions": QUESTION}}
    return {"state": state, "questions": questions, "hotseat": options}


def test_a_head_is_learned_used_kept_and_goes_stale_with_its_weights(folder, models):
    source = shutil.copy(models["small"], folder / "model.gguf")
    config = write_settings(folder, {"generator": "gen", "models": {"gen": {"source": source}}})
    rows = write_messages(folder / "rows.csv", range(60))
    with launch(config) as daemon:
        done = command(config, "teach", rows, "--question", QUESTION, "--lesson", "Draws", "--json")
        head = json.loads(done.stdout)["head"]
        assert head["is_adopted"] and head["layer"] <= head["layers"] / 2
        assert (folder / "state/evals.db").stat().st_size < 100_000  # the hidden states are gone
    os.utime(source)
    with launch(config) as daemon:
        for text, is_draw in map(message, range(100, 112)):
            answer = daemon.client.judge(asking(text))["answers"]["q"]
            assert answer["passed"] is is_draw
        used = {"name": "draws", "used": True, "head_layer": head["layer"]}
        assert answer["hotseat"]["lesson"] == used
        shutil.copy(models["sliding"], folder / "next.gguf").replace(source)
        error = failure(daemon.client.judge, asking("a", lesson="draws", threshold=0.5))
        assert "Run `hotseat teach` again" in error.message
        assert "STALE for gen" in command(config, "teach", "--list").stdout
        assert "draws is stale" in command(config, "status").stdout


@pytest.mark.parametrize("kind", ["small", "sliding", "recurrent"])
def test_a_stopped_pass_reads_the_same_state_and_leaks_into_nothing(tmp_path, models, kind):
    shared = prose(90, "domain")
    reads = [read(f"{shared} {prose(12, number)}") for number in range(4)]
    writing = chat(f"{prose(40, 1)} Go on.", prose(60, "system"))
    with bench(tmp_path / "clean", models[kind], enabled=False) as engine:
        plain, text = [engine.run(one).outcome for one in reads], engine.run(writing).text
        shown = [engine.run(replace(one, shows_hidden=True)).outcome for one in reads]
    assert shown[0].log_probabilities == pytest.approx(plain[0].log_probabilities, abs=1e-3)
    layers, states = shown[0].hidden.layers, shown[0].hidden.states

    def stopped(number, layer):
        """Its first score is 30 times the cosine between this state and the whole pass's."""
        state = np.frombuffer(shown[number].hidden.states[layer], "<f4")
        weights = np.array([30 * state, 0 * state], "<f4").tobytes()
        return replace(reads[number], head=Head(layer, layers, weights, (-30, 0)))

    async def interrupted(engine):
        result = ""
        async for event in engine.engine.run(Call(10_000, "long", writing)):
            if isinstance(event, Suspended):
                await engine.collect(stopped(0, min(states)))
                engine.engine.order(Order("resume", 10_000))
            elif not isinstance(event, Done):
                result += event.text
                engine.engine.order(Order("pause", 10_000))
        return result

    with bench(tmp_path / "used", models[kind]) as engine:
        for number, layer in enumerate([min(states), min(states), max(states), min(states)]):
            result = engine.run(stopped(number, layer))
            assert np.exp(result.outcome.log_probabilities[0]) == pytest.approx(0.5, abs=1e-3)
        assert result.usage.reused_tokens > 60 and engine.files()
        assert engine.wait(interrupted(engine)) == text
        engine.reload()
        again = engine.run(reads[3])
        assert again.usage.reused_tokens > 60
        assert again.outcome.log_probabilities == pytest.approx(
            plain[3].log_probabilities, abs=1e-3
        )
        long = replace(read(prose(650, 2)), head=stopped(0, min(states)).head)
        assert engine.run(long).usage.prompt_tokens > 600


@pytest.mark.parametrize(("api", "path"), [("systemone", ""), ("openai", "/v1")])
def test_a_second_hotseat_as_a_hosted_yardstick_is_asked_each_row_once(
    folder, module_folder, models, monkeypatch, api, path
):
    listen, small = f"127.0.0.1:{free_port()}", {"source": models["small"]}
    ours = write_settings(folder, {"generator": "gen", "models": {"gen": small}})
    theirs = write_settings(module_folder, {"listen": listen, "models": {"far": small}})
    (rows := folder / "rows.csv").write_text("state\n" + "".join(f"{word}\n" for word in WORDS))
    question = {
        "type": "choice",
        "instructions": "Which word is the text?",
        "criteria": dict.fromkeys(WORDS),
    }
    (asked := folder / "question.json").write_text(json.dumps(question))
    line = ["eval", rows, "--question", asked, "--json", "--yardstick-model", "far"]
    line += ["--yardstick", f"{api}:http://{listen}{path}"]
    with launch(ours):
        assert "YARDSTICK_API_KEY" in command(ours, *line).stderr
        monkeypatch.setenv("YARDSTICK_API_KEY", "secret-key")
        assert "no hosted yardstick" in command(ours, "teach", *line[1:]).stderr
        with launch(theirs) as far:
            far.log.write_text("")
            first = command(ours, *line)
            assert far.log.read_text().count(" done in ") == len(WORDS)
        second = command(ours, *line, "--fresh")  # with the yardstick gone
    with sqlite3.connect(folder / "state/evals.db") as kept:
        paid = kept.execute("SELECT answer FROM answers WHERE expires_at_s > 1e99").fetchall()
    assert [sum(json.loads(one)["probabilities"]) for [one] in paid] == pytest.approx([1] * 4)
    # So small a model may well give every row one label.
    ending = "model-labelled" if first.returncode == 0 else "Only one class"
    assert all(ending in done.stdout + done.stderr for done in (first, second))
    assert b"secret-key" not in (folder / "state/evals.db").read_bytes()
