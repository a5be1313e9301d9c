import json
import mmap
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from scheduler.daemon.storage import history, profile
from scheduler.launch import launch, write_settings
from scheduler.memory import pagecache
from scheduler.units import MIB
from tests.support.daemons import (
    FAKE,
    command,
    failure,
    fake,
    fake_model,
    fake_settings,
    journal,
    noul,
    running,
    send_only,
    until,
)
from tests.support.ollama import free_port

PATH = "/hotseat/profile"


def take(daemon):
    return daemon.client.request("POST", PATH)


def costs(daemon, model):
    return until(lambda: daemon.client.status()["models"][model]["costs"])


def test_real_models_are_measured_and_the_daemon_and_simulator_use_it(folder, models):
    # Copies, so that no other test has them mapped.
    files = {name: shutil.copy(models["small"], folder / name) for name in ("gen", "judge")}
    tables = {name: {"source": file, "context": 512} for name, file in files.items()}
    settings = {"generator": "gen", "judge": "judge", "models": tables}
    config = write_settings(folder, settings | {"memory": {"budget": "320MiB"}})
    with launch(config) as daemon:
        done = command(config, "profile", "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        judge = json.loads(done.stdout)["models"]["judge"]
        assert costs(daemon, "judge")["load_s"] == judge["load_s"]
    assert (judge["cold_load_s"] is None) == bool(judge["no_cold_load_because"])
    assert judge["footprint"]["mapped_bytes"] > 0.9 * models["small"].stat().st_size
    assert judge["footprint"]["anonymous_bytes"] > 10 * MIB
    assert judge["decode_tokens_per_s"] > 0
    assert judge["judgment_tokens"] > 128
    assert judge["judgment_s"] >= 128 / judge["prefill_tokens_per_s"]
    assert judge["does_not_fit_because"]["reason"] == "over_budget"
    assert (folder / "state" / profile.FILE_NAME).stat().st_mode & 0o077 == 0

    simulate = ("simulate", "--profile", "profiled", "--workload", "quiet", "--seeds", 1, "--json")
    simulated = json.loads(command(config, *simulate).stdout)["profile"]["models"]["judge"]
    assert simulated["prefill_tokens_per_s"] == judge["prefill_tokens_per_s"]

    (folder / "state" / history.FILE_NAME).unlink()
    tables["gen"]["context"] = 1024
    with launch(write_settings(folder, settings)) as daemon:
        assert costs(daemon, "judge")["load_s"] == judge["load_s"]
        assert costs(daemon, "gen")["load_s"] is None


def test_other_work_goes_on_and_a_refused_pair_never_meets(folder):
    with fake(folder, {"load_s": 0.2}) as daemon, ThreadPoolExecutor() as pool:
        daemon.client.judge(noul(model="gen"))
        taking = pool.submit(take, daemon)
        until(lambda: daemon.client.status()["loads"] > 1)
        assert failure(take, daemon).fault == "conflict"
        for model in ("judge", "gen", "judge"):
            assert daemon.client.judge(noul("steps=10", model))["model"] == model
        while not taking.done():
            assert len(daemon.client.status()["resident"]) <= 1
        assert list(taking.result()["models"]) == ["gen", "judge"]
        until(lambda: daemon.client.status()["resident"] == ["gen"])
    steps = journal(folder, "begin", "end")
    assert [what for _, what in steps] == ["begin", "end"] * (len(steps) // 2)


def test_the_table_says_what_fits_and_what_could_not_be_measured(folder):
    sizes_mib = {"writer": 80, "slim": 0, "wide": 150, "huge": 500}
    tables = {name: fake_model(folder, name, anonymous_mib=mib) for name, mib in sizes_mib.items()}
    roles = {"generator": "writer", "judge": "slim"}
    with fake(folder, models=tables, memory={"budget": "220MiB"}, **roles) as daemon:
        done = command(daemon.config, "profile")
    assert done.returncode == 3
    judges = done.stdout.partition("As the judge")[2].split("\n\n")[0].splitlines()[1:]
    assert dict(row.split()[:2] for row in judges) == {"writer": "is", "slim": "yes", "wide": "no"}
    assert "huge was not measured. huge needs 520 MiB" in done.stdout
    assert ("huge", "load") not in journal(folder, "load")


def test_hanging_up_ends_a_profile_and_the_port_refuses_one(folder):
    listen = f"127.0.0.1:{free_port()}"
    with fake(folder, {"step_s": 1}, listen=listen) as daemon:
        assert httpx.post(f"http://{listen}{PATH}", trust_env=False).status_code == 403
        with send_only(daemon, PATH, {}):
            running(daemon)
        until(lambda: not daemon.client.status()["running"])
        assert daemon.client.judge(noul(model="gen"))["model"] == "gen"
    assert ("judge", "load") not in journal(folder, "load")
    assert not (folder / "state" / profile.FILE_NAME).exists()


def test_a_damaged_profile_stops_the_simulator_but_not_the_daemon(folder):
    config = fake_settings(folder)
    assert "hotseat profile" in command(config, "simulate", "--profile", "profiled").stderr
    (folder / "state").mkdir(0o700)
    (folder / "state" / profile.FILE_NAME).write_text('{"version": 3}')
    assert "version" in command(config, "simulate", "--profile", "profiled").stderr
    with launch(config, FAKE) as daemon:
        assert daemon.client.judge(noul())["model"] == "gen"
    assert "newer format" in daemon.log.read_text()


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="only Linux can drop one file's pages")
def test_one_file_leaves_the_page_cache_unless_it_is_mapped(models):
    """Beside the models, since a temporary folder may be in memory."""
    files = [models["small"].with_name(f"pagecache-{name}") for name in ("ours", "other")]
    ours, other = files
    try:
        for file in files:
            file.write_bytes(b"w" * 4 * MIB)
        with ours.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            mapped.read()
            assert "100% of its file" in pagecache.evict(ours)
        assert pagecache.evict(ours) is None
        assert (pagecache.cached_share(ours), pagecache.cached_share(other)) == (0, 1)
    finally:
        for file in files:
            file.unlink()
