"""The real `ollama` command and the official clients, with nothing changed but the address."""

import json
import os
import shutil
import subprocess

import anthropic
import ollama as official
import openai
import pytest

from tests.ollama.cases import CITY, HELLO, TOOL, WEATHER
from tests.ollama.conftest import in_front_of

RESULT = "It is 17 degrees in Paris."


@pytest.fixture(scope="module")
def stack(server, module_folder, models):
    with in_front_of(server, module_folder, models, memory={"residency": "auto"}) as (daemon, api):
        yield daemon, str(api._client.base_url).rstrip("/")


def priority_of(daemon, job):
    return daemon.client.request("GET", f"/hotseat/jobs/{job}/history")["events"][0]["priority"]


def test_the_ollama_command(stack, server, folder, models):
    daemon, url = stack

    def run(*words, check=True):
        variables = os.environ | {"OLLAMA_HOST": f"{url}/background", "HOME": str(folder)}
        done = subprocess.run(
            [server.program, *words],
            env=variables,
            cwd=folder,
            input="",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode == 0) == check, done.stderr
        return done.stdout if check else done.stderr

    shutil.copy(models["sliding"], folder / "weights.gguf")
    (folder / "Modelfile").write_text("FROM ./weights.gguf\nPARAMETER num_predict 3\n")
    assert "Paris" in run("run", "caller", "What is the capital of France?")
    assert run("run", "judge", "Say hi.").strip()
    assert len(json.loads(run("run", "embedder", "A text."))) == 384
    assert "judge" in run("ps") and "writer:small" in run("list")
    assert "llama" in run("show", "gen") and "completion" in run("show", "judge")
    run("create", "uploaded")
    run("cp", "uploaded", "copied")
    run("run", "copied", "Hello.")
    run("stop", "copied")
    run("rm", "uploaded", "copied")
    assert not {"uploaded:latest", "copied:latest"} & set(server.names())
    assert "pull model manifest" in run("run", "absent", "Hello.", check=False)
    assert not daemon.client.status()["ollama"]["bypasses"]


@pytest.mark.parametrize("stream", [False, True])
def test_ollamas_client_calls_a_tool(stack, stream):
    client = official.Client(stack[1])
    reply = client.chat("caller", WEATHER, tools=[TOOL], stream=stream)
    [message] = [one.message for one in (reply if stream else [reply]) if one.message.tool_calls]
    assert message.tool_calls[0].function.arguments == {"city": "Paris"}
    turns = [*WEATHER, message, {"role": "tool", "content": RESULT}]
    assert "17" in client.chat("caller", turns, options={"num_predict": 30}).message.content


def test_openais_client_calls_a_tool(stack):
    daemon, url = stack
    client = openai.OpenAI(api_key="-", base_url=f"{url}/interactive/v1", max_retries=0)
    greedy = {"model": "caller", "temperature": 0}
    with client.chat.completions.stream(messages=WEATHER, tools=[TOOL], **greedy) as events:
        [call] = events.get_final_completion().choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    turns = [*WEATHER, {"role": "assistant", "tool_calls": [call.model_dump()]}]
    turns += [{"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    reply = client.chat.completions.create(messages=turns, max_tokens=30, **greedy)
    assert "17" in reply.choices[0].message.content
    assert priority_of(daemon, reply.hotseat["job"]) == "interactive"

    tools = [{"type": "function", **TOOL["function"]}]
    [call] = client.responses.create(input=WEATHER, tools=tools, **greedy).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    turns = [*WEATHER, call.model_dump(), result]
    with client.responses.stream(input=turns, max_output_tokens=30, **greedy) as events:
        assert "17" in events.get_final_response().output_text

    assert len(client.embeddings.create(model="embedder", input="a").data[0].embedding) == 384
    assert client.completions.create(model="gen", prompt="Hello.", max_tokens=2).model == "gen"
    assert {"gen", "auto", "caller:latest"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("caller").id == "caller"
    with pytest.raises(openai.NotFoundError, match="not found"):
        client.chat.completions.create(model="absent", messages=HELLO)


def test_anthropics_client_calls_a_tool(stack):
    daemon, url = stack
    client = anthropic.Anthropic(api_key="-", base_url=f"{url}/background", max_retries=0)
    asked = {"model": "caller", "max_tokens": 40}
    tools = [{"name": "weather", "input_schema": CITY}]
    with client.messages.stream(messages=WEATHER, tools=tools, **asked) as events:
        [call] = events.get_final_message().content
    assert (call.type, call.input) == ("tool_use", {"city": "Paris"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    turns = [
        *WEATHER,
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]
    reply = client.messages.create(messages=turns, **asked)
    assert (
        "17" in reply.content[0].text and priority_of(daemon, reply.hotseat["job"]) == "background"
    )
    with pytest.raises(anthropic.BadRequestError, match="/v1/messages: not supported for judge"):
        client.messages.create(messages=HELLO, **asked | {"model": "judge"})
