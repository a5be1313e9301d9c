"""A failed computation is never a number or a snapshot."""

import math
import shutil
import struct
from dataclasses import replace

import pytest

from scheduler.engines.work import Embed, Head, Prompt
from scheduler.errors import Fault
from tests.support import tiny
from tests.support.daemons import failure
from tests.support.engines import bench, chat, read
from tests.support.prose import prose

WITH_SYSTEM = chat("Hello.", prose(40, "system"))
HEAD = Head(2, tiny.LAYERS, bytes(4 * 2 * tiny.WIDTH), (0, 0))
WORK = {
    "read": read("A post."),
    "text": WITH_SYSTEM,
    "hidden": replace(read("A post."), shows_hidden=True),
    "head": replace(read("A post."), head=HEAD),
    "vector": Embed(Prompt.of("A post."), truncate=False, dimensions=None),
}


@pytest.fixture(scope="module")
def files(models, tmp_path_factory):
    embedder = tiny.sliding_window(tmp_path_factory.mktemp("embedder") / "model.gguf", embeds=True)
    return dict.fromkeys(WORK, models["sliding"]) | {"vector": embedder}


def assert_ended_its_worker(engine, error, told):
    assert error.fault is Fault.WORKER_DIED and told in error.message
    assert len(engine.losses) == 1 and engine.engine.footprint() is None


@pytest.mark.parametrize("kind", WORK)
def test_a_failed_command_buffer_gives_no_result(tmp_path, files, alter, kind):
    alter()
    with bench(tmp_path, files[kind]) as engine:
        (tmp_path / "fail_at").write_text("1")
        assert_ended_its_worker(engine, failure(engine.run, WORK[kind]), "Insufficient Memory")
        assert engine.files() == []
        engine.reload()
        assert engine.run(WORK[kind]).outcome


def test_a_command_buffer_that_fails_during_a_reply_ends_it(tmp_path, models, alter):
    alter()
    with bench(tmp_path, models["sliding"]) as engine:
        (tmp_path / "fail_at").write_text("5")
        assert_ended_its_worker(engine, failure(engine.run, chat("Hello.")), "command buffer")


def test_a_command_buffer_that_fails_during_a_load_leaves_no_verdict(tmp_path, models, alter):
    alter()
    with bench(tmp_path, models["sliding"], load=False) as engine:
        (tmp_path / "fail_at").write_text("2")
        assert failure(engine.reload).fault is Fault.WORKER_DIED
        assert not list(engine.snapshots.glob("*.check"))


def spoil(path):
    """Makes the weights of one norm NaN."""
    start = path.read_bytes().index(struct.pack("f", 1) * tiny.WIDTH)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(struct.pack("f", math.nan) * tiny.WIDTH)


@pytest.mark.parametrize("kind", WORK)
def test_a_result_that_is_not_a_number_is_an_error(tmp_path, files, kind):
    """The weights are mapped, so a change of the file spoils what the worker computes."""
    path = shutil.copy(files[kind], tmp_path / "model.gguf")
    with bench(tmp_path, path) as engine:
        if engine.on_gpu:
            pytest.skip("a GPU may compute from a copy of the weights")
        spoil(path)
        assert_ended_its_worker(engine, failure(engine.run, WORK[kind]), "not finite")
        assert engine.files() == []


def test_weights_that_give_no_number_fail_their_load(tmp_path, models):
    spoil(path := shutil.copy(models["sliding"], tmp_path / "model.gguf"))
    with bench(tmp_path, path, load=False) as engine:
        error = failure(engine.reload)
    assert error.fault is Fault.BAD_MODEL_FILE and str(path) in error.message
