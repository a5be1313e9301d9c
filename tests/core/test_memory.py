from dataclasses import replace

import pytest

from scheduler.core.actions import Fail, Load, Reason, Start, Unload, Warn
from scheduler.core.costs import PEAK_STANDS_S
from scheduler.core.events import Finished, Sampled
from scheduler.core.models import ModelKind
from scheduler.memory.macos import MacReader
from scheduler.memory.sample import Footprint, Levels, Sample
from scheduler.units import GIB
from tests.support.core import World, alternate, auto
from tests.support.m1 import M1


def test_a_roomy_machine_pays_for_no_switches():
    world = auto()
    alternate(world)
    world.run()
    assert world.models_of(Load) == "AB"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"sizes_gib": (8, 5)}, Reason.NO_ROOM),  # it would fit, but for the reserve
        ({"budget_bytes": 7 * GIB}, Reason.OVER_BUDGET),
    ],
)
def test_a_pair_that_does_not_fit_takes_turns(arguments, reason):
    world = auto(**arguments)
    alternate(world)
    world.run()
    assert len(world.all(Load)) == 10
    assert {action.why.reason for action in world.all(Unload)} == {reason}


def test_only_as_many_models_leave_as_must_and_the_least_recent_first():
    world = auto(sizes_gib=(5, 5, 5))
    world.others_gib = 0
    for model in world.seat.models.values():
        model.facts = replace(model.facts, stated_bytes=5 * GIB)
    world.send("A"), world.send("B", at_s=5), world.send("A", at_s=10), world.send("C", at_s=15)
    world.run()
    assert world.models_of(Unload) == "B"


def test_without_a_sensor_one_model_is_kept_at_a_time():
    world = auto(until_s=20)
    alternate(world, times=2)
    world.at(20, Sampled(None))
    alternate(world, times=2, start_s=25)
    world.run()
    assert world.when(Unload) == 20
    assert {action.why.reason for action in world.all(Unload)} == {Reason.NO_SENSOR}
    assert len(world.all(Finished)) == 8


def test_cache_is_room_but_resident_weights_and_swap_are_not():
    levels = Levels(16 * GIB, free_bytes=GIB, cache_bytes=9 * GIB, swap_used_bytes=6 * GIB)
    assert Sample(levels).room_bytes == 10 * GIB
    assert Sample(levels, footprints={"A": Footprint(5 * GIB, GIB, "")}).room_bytes == 5 * GIB


def test_the_target_generator_is_admitted_on_the_real_m1_and_its_judge_takes_turns():
    sample = Sample(MacReader(M1()).read()[0])
    world = World(one_resident=False, sizes_gib=(9.6e9 / GIB + 1, 4.67e9 / GIB))
    world.tell(Sampled(sample))
    alternate(world, times=1)
    world.run()
    assert sample.room_bytes < 9.6e9
    assert len(world.all(Finished)) == 2
    assert world.models_of(Unload) == "A"


def test_a_model_past_metals_limit_is_refused():
    world = World(sizes_gib=(11,))
    world.tell(Sampled(Sample(MacReader(M1()).read()[0])))
    world.send("A")
    world.run()
    assert [action.why.reason for action in world.all(Fail)] == [Reason.OVER_GPU_LIMIT]


def test_an_oversized_model_is_refused_without_evicting_anything():
    world = auto(sizes_gib=(4, 15))
    alternate(world, times=1)
    world.run()
    [refusal] = world.all(Fail)
    assert refusal.why.reason is Reason.OVER_MACHINE
    assert refusal.why.numbers["needed_bytes"] == 15 * GIB
    assert not world.all(Unload)


def test_a_peak_stands_for_an_hour_and_then_the_next_task_corrects_it():
    world = auto(until_s=PEAK_STANDS_S + 30)
    world.held_gib["A"] = 3
    world.send("A"), world.send("A", at_s=600), world.send("A", at_s=PEAK_STANDS_S + 20)
    world.change(8, held_gib={"A": 4.5}), world.change(10, held_gib={"A": 3})
    model = world.seat.models["A"]
    for until_s, needed_gib in ((5, 3), (PEAK_STANDS_S + 19, 4.5), (PEAK_STANDS_S + 22, 3)):
        world.run(until_s)
        assert model.needed_bytes == needed_gib * GIB


def test_a_moment_over_the_budget_does_not_keep_a_model_from_loading_again():
    world = auto(budget_bytes=int(4.2 * GIB), idle_unload_s=20)
    world.send("A")
    world.change(8, held_gib={"A": 4.5}), world.change(10, held_gib={"A": 4})
    again = world.send("A", at_s=60)
    world.run()
    assert world.when(Finished, again) == 63


def test_a_model_joins_on_its_estimate_only_with_room_for_twice_that():
    world = auto(sizes_gib=(5, 5))
    alternate(world)
    world.run(until_s=4)
    assert world.view.why_cannot_join("B", "A").reason is Reason.UNMEASURED
    world.run()
    assert world.models_of(Load) == "ABA"
    assert world.view.residents() == ["A", "B"]


@pytest.mark.parametrize(("stated_bytes", "loads"), [(None, 10), (GIB, 2)])
def test_a_model_that_cannot_be_measured_stays_alone_unless_its_size_is_given(stated_bytes, loads):
    world = auto(sizes_gib=(1, 1))
    world.unseen = {"A"}
    model = world.seat.models["A"]
    model.facts = replace(model.facts, stated_bytes=stated_bytes)
    alternate(world)
    world.run()
    assert len(world.all(Load)) == loads and model.costs.peak is None


@pytest.mark.parametrize(
    ("generator", "cache_gib", "loads"), [("O", 8, "OBOB"), ("O", 1, "OB"), (None, 8, "OB")]
)
def test_a_generators_prompt_cache_counts_at_its_limit_before_it_has_filled(
    generator, cache_gib, loads
):
    world = auto(sizes_gib=(3, 3), generator=generator)
    world.add_model("O", 3, ModelKind.GENERATES, prompt_cache_bytes=cache_gib * GIB)
    for turn, model in enumerate("OBOB"):
        world.send(model, at_s=5 * turn)
    world.run(until_s=20)
    assert world.models_of(Load) == loads


def test_a_prompt_cache_that_fills_is_no_leak():
    world = auto()
    world.add_model("O", 4, ModelKind.GENERATES, prompt_cache_bytes=8 * GIB)
    world.send("O")
    world.change(10, held_gib={"O": 12}), world.change(100, held_gib={"O": 13.5})
    world.run()
    assert world.when(Warn) == 100.5


def test_a_pair_parts_when_room_runs_out_and_does_not_rejoin_at_the_same_edge():
    world = auto()
    alternate(world, times=10)
    world.change(20, others_gib=7.5), world.change(40, others_gib=7)
    world.run()
    assert world.all(Unload)[0].why.reason is Reason.NO_ROOM
    assert len(world.seat.residency.residents) == 1


def test_a_growing_worker_is_reported_and_recycled_between_tasks():
    world = auto()
    world.send("A")
    long, after = world.send("A", at_s=5, run_s=10), world.send("A", at_s=6)
    world.change(8, held_gib={"A": 7}), world.change(15.05, held_gib={"A": 4})
    world.run()
    assert world.all(Warn)[0].why.reason is Reason.GROWING
    assert world.when(Finished, long) == world.when(Unload) < world.when(Start, after)
    assert world.seat.models["A"].needed_bytes == 4 * GIB


def test_a_runaway_that_never_yields_is_ended_at_the_stall_limit():
    world = auto(stall_s=20)
    world.send("A")
    endless = world.send("A", at_s=5, run_s=1000)
    world.change(9.9, held_gib={"A": 7})
    world.run()
    assert world.when(Fail, endless) == 30


def test_a_slow_load_is_no_stall_while_it_takes_more_memory():
    world = World(load_s=30, stall_s=8)
    world.watch_memory(40)
    for at_s in range(0, 30, 5):
        world.change(at_s, held_gib={"A": 1 + at_s / 10})
    task = world.send("A")
    world.run()
    assert world.when(Start, task) == 30
