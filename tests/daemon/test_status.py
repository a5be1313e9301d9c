"""What `status` says, and what it keeps from the port."""

import asyncio

import httpx
import pytest

from scheduler.errors import Fault, HotseatError
from tests.support.daemons import command, failure, fake, noul, until
from tests.support.fuzz import LESSON
from tests.support.ollama import free_port
from tests.support.status import as_text
from tests.support.virtual import LOAD_S, virtual

STATUS = "/hotseat/status"


@pytest.fixture
def stack(folder):
    listen = f"127.0.0.1:{free_port()}"
    with (
        fake(folder, listen=listen) as daemon,
        httpx.Client(base_url=f"http://{listen}", trust_env=False) as port,
    ):
        yield daemon, port


def test_the_port_names_no_stored_lesson_or_batch(stack):
    daemon, port = stack
    daemon.client.request("POST", "/hotseat/lessons", LESSON | {"name": "secret"})
    jobs = {"batch": "secret", "requests": [noul("steps=100000")]}
    daemon.client.request("POST", "/hotseat/jobs", jobs)
    assert until(lambda: daemon.client.status()["stale_lessons"]) == ["secret"]
    unknown = port.post("/v1/systemone", json=noul(lesson="other"))
    assert unknown.status_code == 404
    for reply in (unknown, port.get(STATUS), port.get("/metrics"), port.get("/v1/models")):
        assert "secret" not in reply.text


def test_a_change_of_the_settings_file_is_told_but_a_touch_or_comment_is_not(stack):
    daemon, port = stack
    config, text = daemon.config, daemon.config.read_text()

    def is_told():
        error = failure(daemon.client.judge, noul(model="third"))
        status = daemon.client.status()
        told = {
            "Restart" in error.message,
            status["settings_changed"],
            "Restart" in as_text(status),
        }
        assert len(told) == 1
        return told.pop()

    config.chmod(0o400)
    config.chmod(0o600)
    config.write_text(f"# Mine.\n{text}")
    assert not is_told()
    config.write_text(f'{text}\n[models.third]\nsource = "gen.model"\n')
    assert is_told()
    assert "settings file has changed" in " ".join(command(config, "status").stdout.split())
    for reply in (port.get(STATUS), port.post("/api/show", json={"model": "third"})):
        assert config.name not in reply.text
    config.write_text("not [ TOML")
    assert is_told()
    config.unlink()
    assert is_told()
    config.write_text(text)
    assert not is_told()


async def test_a_job_behind_overdue_work_is_not_said_to_start_in_no_time(folder):
    async with virtual(folder) as daemon:
        requests = [daemon.judge(noul(f"steps=100000 {n}")) for n in range(2)]
        await asyncio.sleep(LOAD_S + 0.3)
        soon = daemon.status()
        await asyncio.sleep(19.7)
        later = daemon.status()
        for request in requests:
            request.cancel()
    assert "under 0.1 s other work has the seat" in as_text(soon)
    assert "22.0 s 5.0 s other work has the seat" in as_text(later)


async def test_a_models_error_goes_once_its_cause_has_with_no_request(folder):
    async with virtual(folder) as daemon:
        faults = daemon.drivers["gen"].faults
        faults["prepare"] = HotseatError(Fault.BAD_MODEL_FILE, "There is no file.")
        await asyncio.sleep(1)
        assert (await daemon.request("GET", STATUS))["models"]["gen"]["state"] == "failed"
        faults.clear()
        model = (await daemon.request("GET", STATUS))["models"]["gen"]
    assert (model["state"], model["error"]) == ("absent", None)
