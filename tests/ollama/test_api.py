"""Ollama's API in front, through its official client."""

import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import ollama as official
import pytest

from scheduler.engines.ollama.details import ModelDetails
from tests.support.daemons import command, http, noul, running, until
from tests.support.ollama import TEMPLATE

GREEDY = {"temperature": 0, "num_predict": 12}
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
TOOL = {"type": "function", "function": {"name": "weather_in_a_city", "parameters": SCHEMA}}
BOTH_ENGINES = pytest.mark.parametrize("model", ["writer:small", "judge"])


@BOTH_ENGINES
def test_generating_chatting_and_streaming(stack, model):
    with stack() as (_, api):
        asked = {"system": "Be brief.", "options": GREEDY, "think": False, "keep_alive": "5m"}
        whole = api.generate(model, "Name a colour.", logprobs=True, top_logprobs=4, **asked)
        assert (whole.model, whole.done, whole.prompt_eval_count) == (model, True, 21)
        top = [one.logprob for one in whole.logprobs[0].top_logprobs]
        assert len(top) == 4 and top == sorted(top, reverse=True)
        assert "".join(one.token for one in whole.logprobs) == whole.response
        chunks = list(api.generate(model, "Name a colour.", stream=True, **asked))
        assert "".join(chunk.response for chunk in chunks) == whole.response
        assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
        assert (chunks[-1].done_reason, chunks[-1].eval_count) == (
            whole.done_reason,
            whole.eval_count,
        )
        turns = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Name a colour."},
        ]
        assert api.chat(model, turns, options=GREEDY).message.content == whole.response
        streamed = api.chat(model, turns, options=GREEDY, stream=True)
        assert "".join(chunk.message.content for chunk in streamed) == whole.response
        raw = api.generate(
            model, "<|im_start|>1, 2, 3, 4, 5, 6,", raw=True, options=GREEDY | {"stop": ["8"]}
        )
        assert (raw.response, raw.prompt_eval_count, raw.done_reason) == (" 7, ", 18, "stop")
        answer = api.generate(model, "Is it ok?", format=SCHEMA, options={"temperature": 0})
        assert json.loads(answer.response)["ok"] in (True, False)
        with pytest.raises(official.ResponseError, match="does not support thinking"):
            api.generate(model, "Hello.", think=True)


def test_llama_cpp_does_as_ollama_does_or_refuses_by_name(stack):
    turns = [{"role": "user", "content": "Name two rivers."}]
    parts = [{"type": "text", "text": text} for text in ("Name a", "river")]
    neutral = {"mirostat": 0, "mirostat_tau": 5, "tfs_z": 1, "typical_p": 1, "repeat_last_n": 64}
    begun = {"role": "assistant", "content": "Two rivers are: 1. Nile 2."}
    few = {"temperature": 0, "max_tokens": 1}
    requests = {
        "/api/chat": {"messages": [*turns, begun], "options": neutral | GREEDY, "tools": []},
        "/v1/chat/completions": {"messages": [{"role": "user", "name": "Al", "content": parts}]},
        "/v1/completions": {"prompt": "Name a colour."},
    }
    with stack(memory={"residency": "auto"}) as (daemon, _), http(daemon) as socket:
        for path, body in requests.items():
            body |= {"stream": False} | (few if "v1" in path else {})
            ollamas, ours = (
                socket.post(path, json=body | {"model": model}).json() for model in ("gen", "judge")
            )
            if "v1" in path:
                assert ours["usage"]["prompt_tokens"] == ollamas["usage"]["prompt_tokens"]
                assert ours["choices"][0].keys() >= ollamas["choices"][0].keys()
            else:
                assert ours["message"]["content"].startswith(" ")
                continued = ours["prompt_eval_count"]
                body["messages"] = [*turns, begun | {"role": "user"}]
                assert (
                    continued
                    < socket.post(path, json=body | {"model": "judge"}).json()["prompt_eval_count"]
                )
        for fields, named in (
            ({"messages": turns, "tools": [TOOL]}, "tools"),
            ({"messages": [turns[0] | {"images": ["AAAA"]}]}, "messages.images"),
            ({"messages": turns, "options": {"mirostat": 2}}, "options.mirostat"),
        ):
            refused = socket.post("/api/chat", json={"model": "judge"} | fields)
            assert refused.status_code == 400 and refused.json()["error"].startswith(named)


def test_a_blob_of_ollamas_as_a_source_gets_a_warning(stack, ollama):
    source = ModelDetails.of(ollama.post("/api/show", model="writer:small"), "").path
    with stack({"judge": {"source": source}}) as (daemon, _):
        told = [command(daemon.config, line).stdout for line in ("status", "doctor")]
        assert all("Modelfile's" in text for text in (*told, daemon.log.read_text()))


def test_both_engines_embed_alike(stack, ollama):
    source = Path(ModelDetails.of(ollama.post("/api/show", model="embedder"), "").path)
    texts = ["The harbour is frozen.", "Bread needs time to rise."]
    with stack({"own": {"source": source}}, memory={"residency": "auto"}) as (daemon, api):
        ours, ollamas = (
            np.array(api.embed(name, texts).embeddings) for name in ("own", "embedder")
        )
        assert np.diag(ours @ ollamas.T) == pytest.approx([1, 1], abs=0.01)
        assert np.linalg.norm(api.embed("own", "a", dimensions=8).embeddings) == pytest.approx(1)
        assert api.show("own").capabilities == ["embedding"]
        asked = {"input": [texts[0], "word " * 750], "encoding_format": "base64"}
        replies = [
            daemon.client.request("POST", "/v1/embeddings", asked | {"model": name})
            for name in ("own", "embedder")
        ]
        assert [reply["hotseat"]["cut"] for reply in replies] == ["end_of_input"] * 2
        ours, ollamas = (
            np.frombuffer(b64decode(one["data"][1]["embedding"]), "<f4") for one in replies
        )
        assert ours @ ollamas == pytest.approx(1, abs=0.01)
        ours, ollamas = (api.embeddings(name, texts[0]).embedding for name in ("own", "embedder"))
        assert np.dot(ours, ollamas) == pytest.approx(1, abs=0.01)
        for call, told in (
            (lambda: api.embed("own", "word " * 600, truncate=False), "Nothing was cut"),
            (lambda: api.generate("own", "Hello."), "cannot generate"),
            (lambda: api.embed("judge", "Hello."), "cannot embed"),
        ):
            with pytest.raises(official.ResponseError, match=told):
                call()


def test_listings_keep_ollamas_names_and_never_queue(stack, ollama):
    with stack() as (daemon, api), http(daemon) as socket, ThreadPoolExecutor() as pool:
        assert api.generate("auto", "Hello.", options=GREEDY).model == "gen"
        assert api.generate("judge").done_reason == "load"
        assert [model.model for model in api.ps().models] == ["judge"]
        long = {
            "prompt": "one two three " * 9,
            "raw": True,
            "options": GREEDY | {"num_predict": 200},
        }
        writing = pool.submit(api.generate, "writer:small", **long)
        running(daemon)
        assert {"writer:small", "other:latest", "judge"} <= {one.model for one in api.list().models}
        assert socket.get("/api/version").json() == ollama.http.get("/api/version").json()
        assert api.show("writer:small").template == TEMPLATE
        assert [model.model for model in api.ps().models] == ["writer:small"]
        api.copy("other", "copied"), api.delete("copied")
        assert not writing.done()
        assert api._client.get("/hotseat/lessons").status_code == 403
        assert (
            api._client.get("/api/tags", headers={"origin": "http://a.example"}).status_code == 403
        )


def test_one_token_reads_and_embeddings_are_interactive(stack):
    with stack() as (daemon, _), http(daemon) as socket:

        def priority(path, **body):
            job = socket.post(path, json=body | {"stream": False}).json()["hotseat"]["job"]
            return daemon.client.request("GET", f"/hotseat/jobs/{job}/history")["events"][0][
                "priority"
            ]

        def generating(model, tokens):
            return priority(
                "/api/generate", model=model, prompt="a", options={"num_predict": tokens}
            )

        assert generating("writer:small", 1) == "interactive"
        assert priority("/api/embed", model="embedder", input="a") == "interactive"
        assert generating("writer:small", 2) == generating("judge", 1) == "normal"


def test_an_agents_evictions_are_hints_and_do_not_disturb_a_sweep(stack, ollama):
    with stack() as (daemon, api):
        api.generate("writer:small", "Hello.", options=GREEDY)
        assert api.generate("writer:small", keep_alive=0).done_reason == "unload"
        api.generate("writer:small", "Again.", options=GREEDY, keep_alive=0)
        assert daemon.client.status()["loads"] == 1 and ollama.loaded() == ["writer:small"]
        sweep = [noul(f"Post {number}.", "judge") for number in range(40)]
        daemon.client.request("POST", "/hotseat/jobs", {"requests": sweep})
        running(daemon)
        api.generate("writer:small", keep_alive=0)
        for number in range(4):
            last = {"keep_alive": 0} if number == 3 else {}
            assert api.generate("judge", f"{number}?", options={"num_predict": 1}, **last).done
        assert api.generate("writer:small", "Back.", options=GREEDY).response

        def counts():
            return daemon.client.request("GET", "/hotseat/jobs", limit=0)["counts"]

        until(lambda: not counts()["waiting"], 60)
        assert counts()["done"] == 40 and daemon.client.status()["loads"] <= 5
