"""Schemathesis drives every route of a real daemon, from the request models' own schemas."""

import json
import re

import pytest
import schemathesis
from hypothesis import given
from hypothesis import strategies as st
from pydantic.json_schema import models_json_schema

from scheduler.api.admin import jobs
from scheduler.api.app import MODULES
from scheduler.api.ollama.request import EmbedRequest, GenerateRequest, OllamaChatRequest
from scheduler.api.openai.embeddings import EmbeddingsRequest
from scheduler.api.openai.request import CompletionRequest, OpenAIChatRequest
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.judging.lessons import Lesson
from scheduler.launch import launch, write_settings
from tests.support.daemons import chat, fake, http, noul
from tests.support.fuzz import LESSON, altered, quick
from tests.support.todays_ollama import todays_ollama

OPERATIONS = sorted(
    (route.path_format, method)
    for module in MODULES
    for route in module.ROUTES
    for method in route.methods - {"HEAD"}
)
TIMING = {"priority": "normal", "deadline_s": 30}
JUDGMENT = noul(threshold={"gen": 0.5}, lesson=False, at_least=None, format="chat", **TIMING)
JUDGMENT["questions"] |= {
    "c": {"type": "choice", "criteria": {"a": "A", "b": None}},
    "s": {"type": "score", "criteria": ["low", "high"]},
}
OLLAMA = {"model": "gen", "keep_alive": "5m", "options": {"seed": 1, "stop": ["x"]}, "format": ""}
CHAT = chat(model="gen", seed=1, stop="x", logit_bias={"1": 1}, stream=False, hotseat=TIMING)
# With a request that works, to be altered: most generated ones are refused at the door.
BODIES = {
    "/v1/systemone": (JudgmentRequest, JUDGMENT),
    "/v1/chat/completions": (OpenAIChatRequest, CHAT),
    "/api/generate": (GenerateRequest, OLLAMA | {"prompt": "Hi.", "system": "Be brief."}),
    "/api/chat": (OllamaChatRequest, OLLAMA | chat(think=False)),
    "/api/embed": (EmbedRequest, {"model": "gen", "input": ["Hi."], "dimensions": 1}),
    "/api/show": (GenerateRequest, {"model": "gen", "verbose": False}),
    "/v1/completions": (CompletionRequest, {"model": "gen", "prompt": "Hi.", "logprobs": 1}),
    "/v1/embeddings": (EmbeddingsRequest, {"model": "gen", "input": "Hi."}),
    "/hotseat/jobs": (jobs.Batch, {"requests": [JUDGMENT], "offset": 0}),
    "/hotseat/lessons": (Lesson, LESSON),
}


def description():
    models = [(model, "validation") for model, _ in BODIES.values()] + [(jobs.Query, "validation")]
    references, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
    query = schemas["$defs"]["Query"]["properties"]
    paths = {}
    for path, method in OPERATIONS:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", path)
        ]
        operation = {"parameters": parameters, "responses": {"default": {"description": "Any"}}}
        if method == "POST" and path in BODIES:
            content = {"application/json": {"schema": references[BODIES[path][0], "validation"]}}
            operation["requestBody"] = {"required": True, "content": content}
        elif path.startswith(jobs.PATH):
            parameters += [{"name": n, "in": "query", "schema": s} for n, s in query.items()]
        paths.setdefault(path, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "hotseat", "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }


@pytest.fixture(scope="module")
def api():
    return schemathesis.openapi.from_dict(description())


@pytest.fixture(scope="module")
def client(module_folder):
    with fake(module_folder, {"step_s": 0}, memory=None) as daemon, http(daemon) as client:
        yield client
        assert client.get("/hotseat/status").is_success
    assert "Traceback" not in daemon.log.read_text() and "ERROR" not in daemon.log.read_text()


@pytest.fixture(scope="module")
def relay(module_folder):
    (folder := module_folder / "relay").mkdir()
    with todays_ollama() as today:
        models = {"gen": {"engine": "ollama", "name": "gemma"}}
        settings = {"ollama": {"url": today.address}, "models": models}
        with launch(write_settings(folder, settings)) as daemon, http(daemon) as client:
            yield client
    assert "Traceback" not in daemon.log.read_text()


@pytest.mark.parametrize("path", BODIES)
def test_an_altered_request_is_never_a_server_error(client, path):
    @quick(100)
    @given(altered(BODIES[path][1]))
    def send(body):
        response = client.post(path, content=json.dumps(body))
        assert response.status_code < 500, response.text

    response = client.post(path, json=BODIES[path][1])
    assert response.is_success or "cannot embed" in response.text
    send()


# Draining stops the daemon from taking work, so it goes last.
@pytest.mark.parametrize(("path", "method"), sorted(OPERATIONS, key=lambda one: "drain" in one[0]))
def test_a_generated_request_is_never_a_server_error(api, client, path, method):
    operation = api[path][method]
    has_body = method == "POST" and path in BODIES
    modes = list(schemathesis.GenerationMode)[: 1 + has_body]

    @quick(15)
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes))
    def send(case):
        sent = case.as_transport_kwargs(base_url="http://localhost")
        body = {"json": sent["json"]} if "json" in sent else {"content": sent.get("data")}
        response = client.request(method, sent["url"], params=sent["params"], **body)
        assert response.status_code < 500, response.text

    send()


@pytest.mark.parametrize("path", ["/api/chat", "/api/embed", "/v1/chat/completions", "/api/rerank"])
def test_an_altered_request_is_relayed_or_refused(relay, path):
    parts = [{"type": "text", "text": "word " * 3000}, {"type": "tool_result", "content": ["a"]}]
    fields = {"tools": [{"name": "f"}], "input": ["a", "b"], "system": "Be brief.", "top_k": 1}
    fields |= {
        "truncate": True,
        "runner": "llamacpp",
        "options": {"num_ctx": 512, "num_predict": 1},
    }

    @quick(60)
    @given(altered(OLLAMA | fields | chat(parts, hotseat=TIMING)))
    def send(body):
        assert "internal_error" not in relay.post(path, content=json.dumps(body)).text

    send()
