import shutil
from unittest import mock

import psutil
import pytest

from scheduler.engines.child.worker import WorkerPool
from scheduler.engines.llamacpp.worker.llama import LONG_STEP_TOKENS
from scheduler.engines.work import Call, Order, Step, Suspended
from scheduler.errors import Fault, HotseatError
from tests.support.daemons import failure
from tests.support.engines import Result, bench, chat, read
from tests.support.prose import prose


@pytest.mark.parametrize("kind", ["small", "sliding", "recurrent"])
def test_interrupted_text_is_the_same_as_if_nothing_had_happened(tmp_path, models, kind):
    work = chat(f"Continue: {prose(600, 1)}", max_tokens=100, temperature=1, seed=5)
    urgent = read(prose(30, 2))

    async def interrupted(engine):
        result, judgments, steps = Result(), [], 0
        async for event in engine.engine.run(Call(10_000, "long", work)):
            result.take(event)
            if isinstance(event, Suspended):
                judgments.append((result.usage.output_tokens, await engine.collect(urgent)))
                engine.engine.order(Order("resume", 10_000))
            elif (steps := steps + 1) % 3 == 1:
                engine.engine.order(Order("pause", 10_000))
        return result, judgments

    with bench(tmp_path, models[kind], enabled=False) as engine:
        plain, alone = engine.run(work), engine.run(urgent)
        engine.reload()
        result, judgments = engine.wait(interrupted(engine))
    assert result.text == plain.text
    assert result.usage.prompt_tokens == plain.usage.prompt_tokens
    assert {bool(written) for written, _ in judgments} == {False, True}
    assert all(judgment.outcome == alone.outcome for _, judgment in judgments)


def test_a_cancel_lands_within_a_step_and_a_retry_goes_on_from_there(tmp_path, models):
    long = read(prose(700, 1))

    async def cancelled(engine):
        steps = []
        with pytest.raises(HotseatError, match="Cancelled"):
            async for event in engine.engine.run(Call(10_000, "first", long)):
                assert isinstance(event, Step)
                steps.append(event.usage.evaluated_tokens)
                if len(steps) == 2:
                    engine.engine.order(Order("stop", 10_000))
        return steps

    with bench(tmp_path, models["small"]) as engine:
        steps = engine.wait(cancelled(engine))
        engine.run(chat("Something else."))
        retry = engine.run(long)
    assert len(steps) <= 3 and 0 < steps[-1] <= 3 * LONG_STEP_TOKENS
    assert retry.usage.reused_tokens == steps[-1]


def test_twenty_load_cycles_leave_nothing_behind(tmp_path, models):
    me = psutil.Process()
    with bench(tmp_path, models["sliding"]) as engine:
        engine.wait(engine.engine.unload())
        before = me.num_fds(), len(me.children())
        for cycle in range(20):
            engine.reload()
            if cycle % 2:
                engine.run(chat("Hello.", max_tokens=1))
            engine.wait(engine.engine.unload())
            assert engine.engine.footprint() is None
        assert (me.num_fds(), len(me.children())) == before


@pytest.mark.parametrize("kind", ["small", "large", "sliding", "recurrent"])
@pytest.mark.parametrize("context", [4096, 8192])
def test_the_estimate_is_within_15_percent_of_the_footprint(tmp_path, models, kind, context):
    with bench(tmp_path, models[kind], context) as engine:
        engine.run(read(prose(20, 1)))
        estimate_bytes = engine.wait(engine.engine.prepare()).estimate_bytes
        assert estimate_bytes == pytest.approx(engine.engine.footprint().total_bytes, rel=0.15)


def test_the_estimate_knows_that_only_one_layer_in_four_grows_with_the_context(tmp_path, models):
    def estimate(kind, context):
        with bench(tmp_path, models[kind], context, load=False) as engine:
            return engine.wait(engine.engine.prepare()).working_bytes / 2

    one_layer_bytes = 2 * 64 * 2 * 32768  # keys and values, of one head, in 16 bits
    for kind in ("sliding", "recurrent"):
        growth = estimate(kind, 65536) - estimate(kind, 32768)
        assert growth == pytest.approx(one_layer_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("content", "told"),
    [(None, "no file"), (0, "damaged"), (100, "damaged"), (-5000, "damaged")],
)
def test_a_missing_or_damaged_file_is_named(tmp_path, models, content, told):
    path = tmp_path / "model.gguf"
    if content is not None:
        path.write_bytes(models["sliding"].read_bytes()[:content])
    with bench(tmp_path, path, load=False) as engine:
        error = failure(engine.wait, engine.engine.prepare())
    assert error.fault is Fault.BAD_MODEL_FILE
    assert told in error.message and str(path) in error.message


def test_a_context_past_what_the_model_was_trained_on_is_not_used(tmp_path, models):
    with bench(tmp_path, models["small"], context=16384) as engine:
        assert "holds 8192" in failure(engine.run, read(prose(9000, 1))).message


def test_a_header_is_read_once_until_its_file_changes(tmp_path, models):
    def workers_started():
        with bench(tmp_path, source, load=False) as engine:
            with mock.patch.object(
                WorkerPool, "start", autospec=True, side_effect=WorkerPool.start
            ) as start:
                assert engine.wait(engine.engine.prepare()).estimate_bytes > 0
            return start.call_count

    source = shutil.copy(models["sliding"], tmp_path / "model.gguf")
    assert [workers_started(), workers_started()] == [1, 0]
    shutil.copy(models["recurrent"], source)
    assert workers_started() == 1
