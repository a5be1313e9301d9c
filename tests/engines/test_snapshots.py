"""Reuse of prefixes, on real models of every kind."""

import json
import os
import shutil
import stat
import sys
import time
from dataclasses import replace
from unittest import mock

import pytest

from scheduler.engines.prefixes import snapshots
from scheduler.engines.prefixes.choice import UNUSED_PER_DAY
from scheduler.engines.work import Message, Prompt, Segment
from tests.support import tiny
from tests.support.engines import bench, chat, read
from tests.support.prose import prose

KINDS = ["small", "sliding", "recurrent"]
SYSTEM = prose(150, "system")


def same(first, second):
    """Log-probabilities, as the random models' probabilities are too small to differ by 0.001."""
    return first.outcome.log_probabilities == pytest.approx(
        second.outcome.log_probabilities, abs=0.001
    )


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_does_not_depend_on_what_was_cached(tmp_path, models, kind):
    for seed, words in enumerate([250, 350][: 1 if kind == "small" else 2]):
        reads = [read(prose(words, 6 + seed), prose(15, 100 + n)) for n in range(3)]
        with bench(tmp_path / f"cold{seed}", models[kind], enabled=False) as engine:
            cold = []
            for one in reads:
                engine.reload()
                cold.append(engine.run(one))
        with bench(tmp_path / f"warm{seed}", models[kind]) as engine:
            together = [engine.run(one, "one job", more_follow=True) for one in reads]
            engine.run(reads[0], "another job")
            engine.reload()
            restored = [engine.run(one) for one in reads]
        assert not same(cold[0], cold[1])
        assert all(result.usage.reused_tokens == 0 for result in cold)
        assert all(r.usage.reused_tokens > max(words, tiny.WINDOW) for r in together[1:] + restored)
        assert all(map(same, cold + cold, together + restored))


@pytest.mark.parametrize("kind", KINDS)
def test_a_system_prompt_is_computed_once_and_survives_a_restart(tmp_path, models, kind):
    with bench(tmp_path, models[kind]) as engine:
        first = engine.run(chat("Hello.", SYSTEM))
        [file] = engine.files()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert (engine.snapshots / "CACHEDIR.TAG").exists()
    with bench(tmp_path, models[kind]) as engine:
        second = engine.run(chat("Hello.", SYSTEM))
        assert len(engine.files()) == 1
    assert second.text == first.text
    assert second.usage.evaluated_tokens < 20 < 150 < second.usage.reused_tokens


@pytest.mark.parametrize("kind", KINDS)
def test_the_common_start_of_two_states_is_kept_across_a_switch(tmp_path, models, kind):
    def post(n):
        return read({"domain": prose(100, "domain"), "post": f"{n} {prose(50, n)}"})

    with bench(tmp_path, models[kind]) as engine:
        results = []
        for n in range(3):
            results.append(engine.run(post(n)))
            assert len(engine.files()) == min(n, 1)
            engine.reload()
    with bench(tmp_path / "cold", models[kind], enabled=False) as engine:
        assert same(results[2], engine.run(post(2)))
    assert results[2].usage.reused_tokens >= 100


@pytest.mark.parametrize("kind", KINDS)
def test_one_requests_state_is_computed_once_and_never_reaches_the_disk(tmp_path, models, kind):
    state = prose(200, 1)
    with bench(tmp_path, models[kind]) as engine:
        engine.run(read(state, "First?"), "job", more_follow=True)
        engine.run(chat(prose(100, 2)))
        last = engine.run(read(state, "Second?"), "job")
        assert engine.files() == []
    assert last.usage.evaluated_tokens < 20


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty"])
def test_a_damaged_snapshot_is_dropped_and_recomputed(tmp_path, models, damage):
    with bench(tmp_path, models["sliding"]) as engine:
        first = engine.run(chat("Hello.", SYSTEM))
        [file] = engine.files()
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 0x40
        file.write_bytes({"flip": data, "truncate": data[:1000], "empty": b""}[damage])
        engine.reload()
        second = engine.run(chat("Hello.", SYSTEM))
        engine.reload()
        third = engine.run(chat("Hello.", SYSTEM))
    assert first.text == second.text == third.text
    assert second.usage.reused_tokens == 0 < third.usage.reused_tokens


def test_other_weights_under_the_same_name_do_not_use_old_snapshots(tmp_path, models):
    path = shutil.copy(models["sliding"], tmp_path / "model.gguf")
    with bench(tmp_path, path) as engine:
        engine.run(chat("Hello.", SYSTEM))
        before = path.stat()
        tiny.sliding_window(path, seed=2)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        engine.reload()
        assert engine.run(chat("Hello.", SYSTEM)).usage.reused_tokens == 0


def test_the_total_is_capped_and_the_least_recently_used_goes(tmp_path, models):
    systems = [prose(100, n) for n in range(4)]
    with bench(tmp_path, models["small"], size="7MiB") as engine:
        for system in (systems[0], systems[1], systems[0], systems[2]):
            engine.run(chat("Hello.", system, max_tokens=1))
        assert sum(file.stat().st_size for file in engine.files()) <= 7 << 20
        engine.reload()
        kept, dropped = (engine.run(chat("Hi.", system, max_tokens=1)) for system in systems[:2])
    assert dropped.usage.reused_tokens < 32 < kept.usage.reused_tokens


def test_snapshots_expire_and_turning_them_off_removes_them(tmp_path, models):
    with bench(tmp_path, models["sliding"]) as engine:
        engine.run(chat("Hello.", SYSTEM)), engine.run(chat("Hello.", prose(100, 1)))
        old, new = engine.files()
        os.utime(old, (0, time.time() - 8 * 24 * 3600))
    with bench(tmp_path, models["sliding"], load=False) as engine:
        assert engine.files() == [new]
    with bench(tmp_path, models["sliding"], enabled=False) as engine:
        engine.run(chat("Hello.", SYSTEM))
        assert engine.files() == []


def test_system_prompts_that_never_recur_stop_being_written(tmp_path, models):
    with bench(tmp_path, models["recurrent"]) as engine:
        for n in range(UNUSED_PER_DAY + 5):
            engine.run(chat("Hello.", f"{n} {prose(40, n)}", max_tokens=1))
        assert len(engine.files()) == UNUSED_PER_DAY
        results = [engine.run(chat(f"{n}", SYSTEM, max_tokens=1)) for n in range(4)]
    assert results[-1].usage.reused_tokens > 150


def test_a_folder_that_cannot_be_written_costs_only_speed(tmp_path, models):
    with bench(tmp_path, models["sliding"]) as engine:
        shutil.rmtree(engine.snapshots)
        engine.snapshots.write_text("in the way")
        assert engine.run(chat("Hello.", SYSTEM)).outcome == "length"


def test_a_model_whose_restores_are_wrong_does_without_and_says_so(tmp_path, models):
    with bench(tmp_path, models["sliding"]) as engine:
        [record] = engine.snapshots.glob("*.check")
        record.write_text(record.read_text().replace('_match": true', '_match": false'))
        engine.reload()
        results = [engine.run(chat("Hello.", SYSTEM)) for _ in range(2)]
        assert "did not match" in engine.engine.status()["snapshots"]
        assert engine.files() == []
    assert results[1].usage.reused_tokens == 0


def test_a_prompt_that_is_all_but_cached_or_follows_a_reply_gives_the_cold_answer(tmp_path, models):
    """This prompt's last token comes out differently when it is computed alone."""
    work = chat("Name a colour.", "Be brief.", max_tokens=12)
    with bench(tmp_path, models["small"]) as engine:
        cold, warm = engine.run(work), engine.run(work)
        turns = (Message(role, (Segment(cold.text),)) for role in ("assistant", "user"))
        follow_up = replace(work, prompt=Prompt((*work.prompt.messages, *turns)))
        reused = warm.usage.reused_tokens, engine.run(follow_up).usage.reused_tokens
        [record] = engine.snapshots.glob("*.check")
    assert warm.text == cold.text and all(0 < count <= cold.usage.prompt_tokens for count in reused)
    if json.loads(record.read_text())["verdict"]["splits_freely"]:  # which it never does on a GPU
        assert reused[0] > 15 and reused[1] == cold.usage.prompt_tokens


def test_writing_stops_for_the_day_at_its_cap_and_what_is_there_is_still_used(tmp_path, models):
    with bench(tmp_path, models["small"], writes_per_day="1MiB") as engine:
        for seed in range(3):
            engine.run(chat("Hello.", prose(60, seed)))
        engine.reload()
        engine.run(chat("Hello.", prose(60, 3)))
        assert len(engine.files()) == 1
        assert engine.run(chat("Again.", prose(60, 0))).usage.reused_tokens > 60


def test_a_tmutil_that_hangs_does_not_stop_the_start_and_is_tried_again(tmp_path, monkeypatch):
    folder = snapshots.SnapshotFolder(tmp_path, 1, 1, 1)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(snapshots, "EXCLUDE_FROM_BACKUPS", ("sh", "-c", "exec sleep 600"))
    with mock.patch.object(snapshots, "TMUTIL_S", 0.1):
        folder.create()
    monkeypatch.setattr(snapshots, "EXCLUDE_FROM_BACKUPS", ("sh", "-c", 'touch "$0/excluded"'))
    folder.create()
    assert {path.name for path in tmp_path.iterdir()} == {"excluded", "CACHEDIR.TAG"}
