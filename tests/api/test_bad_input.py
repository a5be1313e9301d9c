import json
import socket

import httpx
import pytest

from scheduler.api.http import MOST_BODY_BYTES, MOST_NESTING, zstd
from tests.support.daemons import fake, http, noul


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def client(module_folder, port):
    with fake(module_folder, listen=f"127.0.0.1:{port}") as daemon, http(daemon) as client:
        yield client
        assert client.post("/v1/systemone", json=noul()).is_success
    assert "ERROR" not in daemon.log.read_text()


def asking(question, **fields):
    return json.dumps(noul() | {"questions": {"q": question}} | fields).encode()


def nested(depth):
    return json.dumps(noul("STATE")).replace('"STATE"', "[" * depth + "]" * depth).encode()


YES_NO = {"type": "noul", "instructions": "?"}


@pytest.mark.parametrize(
    ("body", "status", "told"),
    [
        (b"", 422, "not JSON"),
        (b'{"state": ', 422, "not JSON"),
        (b'{"state": "\xff"}', 422, "not JSON"),
        (b'{"state": "\\ud800"}', 422, "not JSON"),
        (b'{"state": NaN}', 422, "not JSON"),
        (b"[]", 422, "valid dictionary"),
        (asking(YES_NO, questions={}), 422, "questions"),
        (asking(YES_NO, state=None), 422, "a string, an object or an array"),
        (asking(YES_NO, model="gne"), 404, "model 'gne' not found"),
        (asking(YES_NO, assets={"a": {}}), 422, "only text"),
        (asking(YES_NO, hotseat={"priorty": "normal"}), 422, "priorty"),
        (asking(YES_NO, hotseat={"priority": "high"}), 422, "interactive"),
        (asking(YES_NO, hotseat={"deadline_s": -1}), 422, "deadline_s"),
        (asking(YES_NO, hotseat={"threshold": 30}), 422, "threshold"),
        (asking(YES_NO, hotseat={"lesson": "x"}), 404, "no lesson 'x'"),
        (asking({"type": "box", "instructions": "?"}), 422, "only text"),
        (asking({"type": "noul"}), 422, "needs instructions"),
        (asking({"type": "maybe"}), 422, "noul"),
        (asking({"type": "choice", "criteria": {}}), 422, "criteria"),
        (asking({"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}), 422, "255"),
        (json.dumps(noul(questions=1001)).encode(), 422, "1000"),
        (nested(MOST_NESTING + 5), 413, "nested more than 200"),
        (nested(100_000), 413, "nested more than 200"),
        (b" " * (MOST_BODY_BYTES + 1), 413, "over 8 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_judgment_gets_a_typed_error_that_names_the_cause(client, body, status, told):
    response = client.post("/v1/systemone", content=body)
    assert response.status_code == status and told in response.text
    assert isinstance(response.json()["detail"], list if status == 422 else dict)
    assert response.headers["x-typesafe-request-id"]


def test_nesting_below_the_limit_is_fine(client):
    assert client.post("/v1/systemone", content=nested(MOST_NESTING - 5)).is_success


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("zstd", zstd.compress(b" " * 20 * MOST_BODY_BYTES), 413),
        ("zstd", b"no", 400),
        ("br", b"", 400),
    ],
    ids=["bomb", "damaged", "unknown"],
)
def test_compressed_bodies_have_the_same_limits(client, encoding, body, status):
    response = client.post("/v1/systemone", content=body, headers={"content-encoding": encoding})
    assert response.status_code == status


def test_chat_errors_have_openais_shape_and_unknown_routes_are_typed(client):
    assert (
        client.post("/v1/chat/completions", content=b"{").json()["error"]["code"] == "json_invalid"
    )
    assert client.get("/nowhere").json()["detail"]["error_type"] == "not_found"
    assert client.get("/v1/systemone").status_code == 405
    assert client.delete("/hotseat/jobs").status_code == 400


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/hotseat/status", {}, 200),
        ("/hotseat/status", {"host": "localhost:1"}, 200),
        ("/hotseat/status", {"host": "rebound.example"}, 403),
        ("/hotseat/status", {"host": "127.0.0.1.rebound.example"}, 403),
        ("/hotseat/status", {"origin": "https://page.example"}, 403),
        ("/hotseat/status", {"origin": "null"}, 403),
        ("/hotseat/jobs", {}, 403),
        ("/hotseat/drain", {}, 403),
        ("/background/hotseat/jobs", {}, 403),
        ("//hotseat//lessons/", {}, 403),
        ("/background/hotseat/status", {}, 200),
        ("/hotseat/%6Aobs/x/history", {}, 403),
    ],
)
def test_the_port_keeps_out_web_pages_and_serves_no_stored_jobs(
    client, port, path, headers, status
):
    response = httpx.get(f"http://127.0.0.1:{port}{path}", headers=headers, trust_env=False)
    assert response.status_code == status
