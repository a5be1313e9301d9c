"""Who may call the loopback port, and with what priority."""

import httpx
import pytest

from tests.support.daemons import chat, fake, noul
from tests.support.ollama import free_port


@pytest.fixture(scope="module")
def stack(module_folder):
    listen = f"127.0.0.1:{free_port()}"
    allowed = {
        "allow_origins": ["App://obsidian.md/", "http://localhost:*"],
        "allow_hosts": "host.docker.internal:11435, *.test",
    }
    with (
        fake(module_folder, listen=listen, **allowed) as daemon,
        httpx.Client(base_url=f"http://{listen}", trust_env=False) as port,
    ):
        yield daemon, port


@pytest.mark.parametrize(
    ("header", "value", "is_allowed"),
    [
        ("origin", "app://obsidian.md", True),
        ("origin", "http://localhost:3000", True),
        ("origin", "app://obsidian-md", False),
        ("origin", "http://localhost.example:3000", False),
        ("host", "Host.Docker.Internal:1", True),
        ("host", "agent.test", True),
        ("host", "host.docker.internal.example", False),
    ],
)
def test_only_the_named_origins_and_hosts_are_let_in(stack, header, value, is_allowed):
    reply = stack[1].get("/api/tags", headers={header: value})
    assert reply.is_success if is_allowed else f"allow_{header}s" in reply.json()["error"]
    shared_with = reply.headers.get("access-control-allow-origin")
    assert shared_with == (value if is_allowed and header == "origin" else None)


def test_an_allowed_page_passes_its_preflight_and_can_read_an_error(stack):
    origin = {"origin": "app://obsidian.md"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-a"}
    assert stack[1].options("/api/chat", headers=origin | asking).is_success
    refused = stack[1].get("/hotseat/jobs", headers=origin)
    assert refused.status_code == 403 and "access-control-allow-origin" in refused.headers


@pytest.mark.parametrize(
    ("path", "body", "priority"),
    [
        ("/background/v1/systemone", noul(), "background"),
        ("/background/v1/systemone", noul(priority="normal"), "normal"),
        ("/interactive//v1/chat/completions", chat(max_tokens=2), "interactive"),
        (
            "/normal/api/chat/",
            chat(model="gen", stream=False, options={"num_predict": 1}),
            "normal",
        ),
    ],
)
def test_a_base_url_sets_the_priority_unless_the_request_does(stack, path, body, priority):
    daemon, port = stack
    job = port.post(path, json=body).json()["hotseat"]["job"]
    events = daemon.client.request("GET", f"/hotseat/jobs/{job}/history")["events"]
    assert events[0]["priority"] == priority
