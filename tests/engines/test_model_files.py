"""A model's file changes, or only seems to."""

import os
import shutil
import time
from unittest import mock

import pytest

from scheduler.engines.child.worker import WorkerPool
from scheduler.engines.llamacpp import inspection
from scheduler.errors import Fault, HotseatError
from tests.support import tiny
from tests.support.daemons import failure
from tests.support.engines import bench, chat
from tests.support.prose import prose

WORK = chat("Hello.", prose(60, "system"), max_tokens=1)


@pytest.fixture
def path(tmp_path, models):
    return shutil.copy(models["sliding"], tmp_path / "model.gguf")


def prepare(engine):
    return engine.wait(engine.engine.prepare())


def load(engine):
    return engine.wait(engine.engine.load(engine.losses.append))


def counting_workers():
    return mock.patch.object(WorkerPool, "start", autospec=True, side_effect=WorkerPool.start)


def overwrite_keeping_size_and_time(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(before.st_size // 100))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_change_of_anything_but_the_contents_changes_nothing(tmp_path, path, monkeypatch):
    def touch_up():
        yield path.chmod(0o400)
        yield os.chown(path, os.getuid(), os.getgid())
        yield os.link(path, tmp_path / "link")
        yield shutil.copy2(path, tmp_path / "backup").replace(path)

    with bench(tmp_path, path) as engine:
        facts = prepare(engine)
        with counting_workers() as start:
            assert all(prepare(engine) == facts and engine.run(WORK) for _ in touch_up())
        assert start.call_count == 0 and engine.losses == []
    with bench(tmp_path, path) as engine:
        assert prepare(engine) == facts and engine.run(WORK).usage.reused_tokens > 60
    monkeypatch.setattr(inspection, "_installation", lambda: ((1,),))
    with bench(tmp_path, path, load=False) as engine:
        assert prepare(engine).identity == facts.identity


def test_new_contents_are_noticed_at_the_same_size_and_time(tmp_path, path):
    with bench(tmp_path, path) as engine:
        facts = prepare(engine)
        overwrite_keeping_size_and_time(path)
        assert "overwritten" in failure(engine.run, WORK).message and len(engine.losses) == 1
        new = prepare(engine)
    assert new.identity != facts.identity and new.fingerprint != facts.fingerprint


def test_a_change_of_any_shard_is_noticed(tmp_path):
    tiny.sliding_window(tmp_path / "split.gguf", split_max_tensors=20)
    first, *_, last = sorted(tmp_path.glob("split-*.gguf"))
    with bench(tmp_path, first, load=False) as engine:
        identity = prepare(engine).identity
        overwrite_keeping_size_and_time(last)
        assert prepare(engine).identity != identity


@pytest.mark.parametrize("change", ["replaced", "damaged", "gone"])
def test_only_the_file_that_was_prepared_is_loaded(tmp_path, models, path, change):
    with bench(tmp_path, path, load=False) as engine:
        prepare(engine)
        path.unlink()
        if change != "gone":
            path.write_bytes(models["recurrent"].read_bytes() if change == "replaced" else b"GGUF")
        assert failure(load, engine).fault is Fault.ENGINE_AWAY
        assert not list(engine.snapshots.glob("*.check"))


def test_a_file_that_is_replaced_just_as_it_is_opened_is_not_used(tmp_path, models, path, alter):
    alter()
    with bench(tmp_path, path, load=False) as engine:
        prepare(engine)
        shutil.copy(models["recurrent"], tmp_path / "next.gguf")
        assert failure(load, engine).fault is Fault.ENGINE_AWAY
        assert not (tmp_path / "next.gguf").exists()


def test_a_file_that_is_away_fails_only_a_load_and_only_while_it_is_away(tmp_path, path):
    with bench(tmp_path, path) as engine, counting_workers() as start:
        facts = prepare(engine)
        away = path.rename(tmp_path / "away")
        assert prepare(engine) == facts and engine.run(WORK).outcome
        engine.wait(engine.engine.unload())
        assert "no file" in failure(prepare, engine).message
        away.rename(path)
        assert prepare(engine) == facts and start.call_count == 0


def test_a_file_that_could_not_be_read_works_as_soon_as_it_can(tmp_path, path):
    """As with macOS's privacy settings, which change nothing of the file itself."""
    denied = PermissionError(1, "Operation not permitted")
    with bench(tmp_path, path, load=False) as engine:
        with mock.patch.object(type(path), "open", side_effect=denied):
            error = failure(prepare, engine)
        assert str(path) in error.message and "not permitted" in error.message
        assert prepare(engine)


def test_a_failure_that_is_not_the_files_fault_passes_in_a_moment(tmp_path, path):
    no_process = HotseatError(Fault.WORKER_DIED, "Cannot start a worker.")
    with bench(tmp_path, path, load=False) as engine:
        with mock.patch.object(WorkerPool, "start", side_effect=no_process):
            assert "Cannot start" in failure(prepare, engine).message
        time.sleep(inspection.RETRY_AFTER_S)
        assert prepare(engine)


def test_a_damaged_file_is_not_read_again_until_it_changes(tmp_path, models, path, monkeypatch):
    monkeypatch.setattr(inspection, "RETRY_AFTER_S", 0)
    path.write_bytes(b"GGUF")
    with bench(tmp_path, path, load=False) as engine, counting_workers() as start:
        assert all("damaged" in failure(prepare, engine).message for _ in range(3))
        assert start.call_count == 1
        shutil.copy(models["sliding"], path)
        assert prepare(engine)
