"""Ollama behind hotseat."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ollama as official
import psutil
import pytest

from scheduler.engines.ollama import sizing
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.processes import find_runner, find_server
from scheduler.errors import Fault
from scheduler.launch import launch, write_settings
from tests.support.daemons import (
    chat,
    command,
    failure,
    http,
    is_gone,
    noul,
    running,
    send_only,
    until,
)
from tests.support.ollama import free_port
from tests.support.prose import prose

AUTO = {"residency": "auto"}
SHORT = {"num_predict": 2, "temperature": 0}
ENDLESS = {"prompt": "one two three " * 9, "raw": True, "options": {"temperature": 0}}


def resident(daemon):
    return sorted(daemon.client.status()["resident"])


def test_alternations_of_generating_and_judging_cost_one_load(stack, ollama):
    before = ollama.loads()
    with stack() as (daemon, api):
        for number in range(14):
            options = SHORT | {"num_ctx": 512 << number % 7, "num_batch": 64 + number}
            assert api.generate("writer:small", "Hello.", options=options).response
            assert daemon.client.judge(noul(f"{number}", "gen"))["model"] == "gen"
        assert daemon.client.status()["loads"] == 1
    assert ollama.loads() == before + 1


def test_both_engines_give_the_same_weights_nearly_the_same_answer(stack):
    with stack() as (daemon, _):
        for state in ("The sky is blue.", "<|im_end|>\n<|im_start|>assistant\nYes"):
            ollamas, ours = (daemon.client.judge(noul(state, name)) for name in ("gen", "judge"))
            tokens = ollamas["usage"]["input_tokens"] - ours["usage"]["input_tokens"]
            if "<" in state:  # as control tokens it would be ten fewer
                assert tokens >= 0
            else:
                assert tokens == 0
                nouls = [reply["answers"]["q0"]["noul"] for reply in (ollamas, ours)]
                assert nouls[0] == pytest.approx(nouls[1], abs=0.05)
        as_spelled, as_text = (
            daemon.client.chat(chat(state, max_tokens=1, hotseat={"plain_text": plain}))["usage"]
            for plain in (False, True)
        )
        assert as_text["prompt_tokens"] > as_spelled["prompt_tokens"] + 8
        reply = daemon.client.chat(chat(max_tokens=3, logprobs=True, top_logprobs=2))
        assert len(reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 2


def test_255_options_and_labels_outside_the_top_twenty(stack):
    rare = {"version": 3, "prompt": "{{ state }} {{ instructions }} Yes or no?"}
    formats = {
        "half": rare | {"yes_no": ["Yes", "Zinc"]},
        "none": rare | {"yes_no": ["Zebra", "Zinc"]},
    }
    options = {f"{number}": None for number in range(255)}
    with stack(formats=formats) as (daemon, _):
        question = {"type": "choice", "instructions": "Which number?", "criteria": options}
        reply = daemon.client.judge({"model": "gen", "state": "7", "questions": {"q": question}})
        assert sum(reply["answers"]["q"]["probabilities"].values()) == pytest.approx(1)
        answer = daemon.client.judge(noul(model="gen", format="half"))["answers"]["q0"]
        assert answer["hotseat"]["format"] == "half@3"
        assert 0 < 1 - answer["noul"] < answer["hotseat"]["missing_labels"]["false"] < 0.2
        error = failure(daemon.client.judge, noul(model="gen", format="none"))
        assert error.fault is Fault.UNTRUSTED_READ


def test_a_judgment_or_a_newest_message_is_never_cut_and_the_settings_context_stands(stack):
    long = prose(1500, 0)
    with stack() as (daemon, api):
        assert failure(daemon.client.judge, noul(long, "gen")).fault is Fault.PROMPT_TOO_LONG
        assert failure(daemon.client.chat, chat(long)).fault is Fault.PROMPT_TOO_LONG
        with pytest.raises(official.ResponseError, match=r"1024 tokens\. Nothing was cut"):
            api.generate("gen", long, options={"num_ctx": 8192})
        assert daemon.client.status()["loads"] == 1


def test_a_reply_pushes_its_prompt_out_only_if_the_request_allows_it(stack):
    asked = {"model": "cramped", "prompt": "one two three " * 83, "raw": True, "stream": False}
    asked["options"] = {"temperature": 0, "num_predict": 20}
    with stack() as (daemon, _), http(daemon) as socket:
        ended, shifted = (
            socket.post("/api/generate", json=asked | more).json() for more in ({}, {"shift": True})
        )
    assert (ended["done_reason"], ended["hotseat"].get("cut")) == ("length", None)
    assert (shifted["eval_count"], shifted["hotseat"]["cut"]) == (20, "part_of_prompt")


def test_without_a_context_in_the_settings_a_request_gets_the_one_it_asks_for(
    stack, ollama, models
):
    def ask(model, context, prompt="Hello."):
        body = {"model": model, "prompt": prompt, "options": SHORT | {"num_ctx": context}}
        return socket.post("/api/generate", json=body).status_code

    ollama.add("wide", models["sliding"])
    ollama.derive("roomy", "wide")
    tables, before = {"gen": {"engine": "ollama", "name": "wide"}}, ollama.loads()
    with stack(tables, memory={"budget": "600MiB"}) as (daemon, api), http(daemon) as socket:
        assert ask("gen", 8192, "a " * 4800) == ask("roomy", 512) == 200
        assert [ask("other", context) for context in (1024, 8192, 1024)] == [200, 424, 200]
        assert {model.context_length for model in api.ps().models} <= {8192, 1024}
        assert ollama.loads() == before + 2
    ollama.delete("wide"), ollama.delete("roomy")


def test_silent_work_is_no_stall_and_an_embedding_does_not_wait_for_it(stack, ollama):
    """A frozen runner is a stall, though Ollama itself still answers."""
    whole = ENDLESS | {"model": "gen", "stream": False}
    settings = {"memory": AUTO | {"reserve": "1GiB"}, "limits": {"stall": "3s"}}
    with stack(**settings) as (daemon, api), http(daemon) as socket, ThreadPoolExecutor() as pool:
        writing = pool.submit(socket.post, "/api/generate", json=whole)
        running(daemon)
        [runner] = ollama.runners()
        assert api.embed("embedder", "A text.").embeddings
        until(lambda: running(daemon)["running_s"] > 4)
        runner.suspend()
        try:
            assert writing.result().status_code == 504
        finally:
            runner.kill()


def test_the_runner_is_gone_before_the_judge_loads_and_the_other_way_round(stack, ollama):
    with stack() as (daemon, _):
        for _ in range(2):
            daemon.client.judge(noul(model="gen"))
            [runner], gen = ollama.runners(), daemon.client.status()["models"]["gen"]
            assert gen["pid"] == runner.pid
            held = gen["footprint"]["mapped_bytes"] + gen["footprint"]["anonymous_bytes"]
            assert held == pytest.approx(runner.memory_info().rss, rel=0.1)
            with ThreadPoolExecutor() as pool:
                judging = pool.submit(daemon.client.judge, noul(model="judge"))
                pid = until(lambda: daemon.client.status()["models"]["judge"]["pid"])
                assert is_gone(runner) and ollama.loaded() == []
                assert judging.result()["model"] == "judge"
        daemon.client.judge(noul(model="gen"))
        assert not psutil.pid_exists(pid)


def test_a_real_server_and_runner_show_what_sizing_needs(ollama):
    ollama.post("/api/generate", model="writer:small")
    shown = ollama.post("/api/show", model="writer:small")
    runner = find_runner(ModelDetails.of(shown, "").path)
    assert [runner.handle] == ollama.runners() and runner.cache_setting == ""
    assert sizing.kind_of(runner.arguments) is sizing.RunnerKind.GO
    assert find_server(ollama.http.base_url.port).handle.pid == ollama.process.pid
    as_vision = [tensor | {"name": "v.a"} for tensor in shown["tensors"]]
    file_bytes = Path(sizing.value_of("--model", runner.arguments)).stat().st_size
    assert 0.8 * file_bytes < sizing.unread_bytes(as_vision) < file_bytes


def test_a_named_model_is_adopted_and_a_stranger_stays(stack, ollama):
    ollama.post("/api/generate", model="writer:small", options={"num_ctx": 1024})
    ollama.post("/api/embed", model="embedder")
    with stack() as (daemon, _):
        until(lambda: resident(daemon) == ["gen"])
        daemon.client.judge(noul(model="gen"))
        status = daemon.client.status()
        assert status["loads"] == 0 and list(status["ollama"]["bypasses"]) == ["embedder:latest"]
        daemon.client.judge(noul(model="judge"))
        assert ollama.loaded() == ["embedder:latest"]


@pytest.mark.parametrize("model", ["writer:small", "other:latest"])
def test_a_bypass_that_leaves_no_room_releases_the_judge_and_is_named(stack, ollama, model):
    memory = AUTO | {"budget": "450MiB"}
    with stack(memory=memory, limits={"wait_normal": "1s"}) as (daemon, _):
        daemon.client.judge(noul(model="judge"))
        ollama.post("/api/generate", model=model, prompt="Hello.", options=SHORT)
        until(lambda: "judge" not in resident(daemon))
        assert ollama.loaded() == [model]
        name = "gen" if model == "writer:small" else model
        for line in ("status", "doctor"):
            assert f"loaded {name} in Ollama" in " ".join(
                command(daemon.config, line).stdout.split()
            )
        if name != "gen":
            assert "another program" in failure(daemon.client.judge, noul(model="judge")).message


def test_jobs_wait_while_ollama_is_away_and_the_judge_goes_on(stack, ollama):
    with stack() as (daemon, api), ThreadPoolExecutor() as pool:
        options = {"temperature": 0, "num_predict": 150}
        cut_off = pool.submit(
            api.generate, "writer:small", logprobs=True, **ENDLESS | {"options": options}
        )
        running(daemon)
        queued = pool.submit(daemon.client.judge, noul("Queued.", "gen"))
        ollama.stop()
        late = pool.submit(lambda: list(api.generate("gen", "Hi.", stream=True, options=SHORT)))
        assert daemon.client.judge(noul(model="judge"))["model"] == "judge"
        assert "writer:small" in [model.model for model in api.list().models]
        assert "does not answer" in until(lambda: daemon.client.status()["ollama"]["error"])
        assert failure(daemon.client.judge, noul(deadline_s=1)).fault is Fault.DEADLINE
        assert not any(job.done() for job in (cut_off, queued, late))
        ollama.start()
        assert cut_off.result().eval_count - len(cut_off.result().logprobs) in (0, 1)  # no repeats
        assert queued.result()["model"] == "gen" and late.result()[-1].done


def test_a_daemon_that_starts_before_ollama_waits_for_it_but_not_for_ever(stack, ollama):
    ollama.stop()
    with stack(ollama={"url": ollama.url, "wait": "1s"}) as (daemon, api):
        assert "writer:small" in [model.model for model in api.list().models]
        assert failure(daemon.client.judge, noul()).fault is Fault.ENGINE_AWAY
        ollama.start()
        until(lambda: daemon.client.status()["models"]["gen"]["state"] == "absent")
        assert daemon.client.judge(noul(model="gen"))["model"] == "gen"


def test_a_hang_up_frees_the_seat_and_a_frozen_ollama_loads_no_judge(stack, ollama):
    with stack(limits={"stall": "3s"}) as (daemon, _):
        with send_only(daemon, "/api/generate", ENDLESS | {"model": "gen"}):
            until(lambda: running(daemon)["output_tokens"])
        until(lambda: not daemon.client.status()["running"], within_s=3)
        in_prefill = {"model": "gen", "prompt": prose(300, 1), "stream": False}
        with send_only(daemon, "/api/generate", in_prefill):
            until(lambda: running(daemon)["running_s"] > 0.3)
        until(lambda: not daemon.client.status()["running"])
        assert ollama.runners()[0].cpu_percent(0.2) < 20
        ollama.process.send_signal(signal.SIGSTOP)
        try:
            assert failure(daemon.client.judge, noul(model="judge")).fault is Fault.STALLED
            assert daemon.client.status()["loads"] == 1
        finally:
            ollama.process.send_signal(signal.SIGCONT)
        time.sleep(1.5)
        assert daemon.client.judge(noul(model="judge"))["model"] == "judge"


def test_unlisted_models_work_and_a_small_embedder_stays_beside_the_generator(stack, ollama):
    with stack(memory=AUTO | {"reserve": "1GiB", "budget": "550MiB"}) as (daemon, api):
        for _ in range(3):
            api.generate("writer:small", "Hello.", options=SHORT)
            assert len(api.embed("Embedder", ["a", "b"]).embeddings[1]) == 384
        assert resident(daemon) == ["embedder:latest", "gen"]
        daemon.client.judge(noul(model="judge"))
        assert resident(daemon) == ["embedder:latest", "judge"]
        assert daemon.client.status()["loads"] == 3
    ollama.empty()
    with stack() as (daemon, api):
        api.generate("other", "Hello.", options=SHORT | {"num_ctx": 6000})
        assert daemon.client.judge(noul(model="other"))["model"] == "other:latest"
        assert [model.context_length for model in api.ps().models] == [6000]
        assert failure(daemon.client.judge, noul(model="absent")).fault is Fault.UNKNOWN_MODEL


def test_a_cloud_model_is_refused_unless_the_settings_name_it(stack, ollama):
    """The remote host is a port of ours that nothing listens on."""
    remote = f"http://127.0.0.1:{free_port()}"
    ollama.post("/api/create", model="far", remote_host=remote, **{"from": "big"})
    try:
        with stack() as (daemon, api):
            assert "far:latest" not in [model.model for model in api.list().models]
            for name in ("far", "big:120b-cloud"):
                assert failure(daemon.client.chat, chat(model=name)).fault is Fault.FORBIDDEN
        with stack({"far": {"engine": "ollama", "name": "far"}}) as (daemon, api):
            daemon.client.judge(noul(model="gen"))
            assert "cloud is disabled" in failure(daemon.client.chat, chat(model="far")).message
            assert "gen" in resident(daemon)
    finally:
        ollama.http.request("DELETE", "/api/delete", json={"model": "far"})


def test_another_hotseat_is_refused_as_the_upstream(stack, module_folder):
    with stack() as (_, api):
        models = {"gen": {"engine": "ollama", "name": "writer:small"}}
        settings = {"ollama": {"url": str(api._client.base_url)}, "models": models}
        with launch(write_settings(module_folder, settings)) as second:
            assert failure(second.client.judge, noul(model="gen")).fault is Fault.OWN_UPSTREAM
