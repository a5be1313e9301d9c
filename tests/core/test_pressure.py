"""What paging does, and does not do, to the models. The machine has 16 GiB, and a model takes 4."""

from dataclasses import replace

import pytest

from scheduler.core.actions import Fail, KeepSpare, Load, Reason, Start, Unload, Warn
from scheduler.core.events import Finished, Sampled
from scheduler.core.models import ModelKind
from scheduler.core.pressure import Stage
from scheduler.core.tasks import Priority
from scheduler.daemon.refusals import refusal
from scheduler.memory.sample import KernelLevel, Levels, Paging, Sample
from scheduler.units import GIB, MIB
from tests.support.core import BACKGROUND, SHORT_OF_ROOM, SWAPPING, THRASHING, alternate, auto

QUIET = Paging()


def loads_at(world):
    return [at_s for at_s, item in world.log if isinstance(item, Load)]


@pytest.mark.parametrize("level", [KernelLevel.WARN, KernelLevel.CRITICAL])
def test_a_steady_level_only_stops_models_from_joining(level):
    world = auto(until_s=3600, generator="A")
    world.kernel_level = level
    world.client("A", 30, gap_s=100)
    background = world.send("B", at_s=3300, priority=BACKGROUND)
    world.run(until_s=3299)
    assert world.models_of(Load) == "A" and not world.all(KeepSpare)
    assert world.view.why_held_up("B") is None and world.view.memory().is_calm
    world.run()
    assert world.when(Start, background) == pytest.approx(3302.1)
    assert world.models_of(Load) == "ABA"


def test_samples_in_quick_succession_are_one_moment():
    world = auto(until_s=0)
    world.others_gib, world.per_s = 15, THRASHING
    for moment_s in (0, 0.001, 0.002, 0.003):
        world.at(moment_s, Sampled(world.sample()))
    world.run()
    assert world.view.memory().stage is Stage.CALM


def test_one_sample_that_holds_a_long_sleep_is_not_sustained():
    world = auto(until_s=10)
    world.send("A")
    world.change(500, others_gib=SHORT_OF_ROOM, per_s=THRASHING)
    world.at(500, lambda: world.tell(Sampled(world.sample())))
    world.run()
    assert not world.all(Unload)


def test_routine_bursts_of_compression_add_up_to_nothing():
    world = auto(until_s=3600)
    world.others_gib, world.kernel_level = SHORT_OF_ROOM, KernelLevel.WARN
    world.send("A")
    for at_s in range(25, 3600, 25):
        world.change(at_s - 0.1, per_s=Paging(compressed_bytes=70 * MIB))
        world.change(at_s + 0.1, per_s=QUIET)
    world.run()
    assert not world.all(Unload | KeepSpare)


@pytest.mark.parametrize(
    ("others_gib", "per_s"),
    [
        (SHORT_OF_ROOM, Paging(swap_in_bytes=5 * MIB, swap_out_bytes=300 * MIB)),  # making room
        (SHORT_OF_ROOM, Paging(refault_bytes=130 * MIB, stall_s=0.8)),  # its weights, read once
        (SHORT_OF_ROOM, Paging(swap_in_bytes=20 * MIB, stall_s=0.3)),  # a program wakes up
        (2, Paging(refault_bytes=2 * GIB)),  # another program's files
        (2, THRASHING),  # another cgroup's
    ],
)
def test_a_slow_load_goes_on_unless_the_machine_thrashes(others_gib, per_s):
    world = auto()
    world.others_gib, world.per_s, world.slowdown = others_gib, per_s, 15
    world.change(29.9, per_s=QUIET, slowdown=1)
    task = world.send("A")
    world.run()
    assert world.when(Finished, task) == 31 and not world.all(Unload)


def test_work_that_keeps_its_pace_goes_on_though_the_machine_thrashes():
    world = auto(load_s=30)
    world.others_gib, world.per_s = SHORT_OF_ROOM, THRASHING
    world.client("A", 3, run_s=20)
    world.run(until_s=91)
    assert len(world.all(Finished)) == 3 and not world.all(Unload | Warn)


def test_a_mac_that_empties_a_swap_file_does_not_thrash():
    world = auto(until_s=0)
    levels = Levels(16 * GIB, GIB, 0, compressed_bytes=2 * GIB, kernel_level=KernelLevel.WARN)
    for second in range(30):
        world.at(second, Sampled(Sample(levels, THRASHING)))
    world.run()
    assert world.view.memory().stage is not Stage.HOLD


def test_lasting_one_way_traffic_ends_the_spare_and_then_a_pair_but_never_the_last_model():
    world = auto()
    alternate(world, times=1)
    world.change(
        19.9, others_gib=6, per_s=replace(SWAPPING, stall_s=0.5), kernel_level=KernelLevel.WARN
    )
    world.change(30, others_gib=SHORT_OF_ROOM)
    world.change(99.9, per_s=QUIET)
    world.run()
    assert (world.when(KeepSpare), world.when(Unload)) == (21.5, 23.5)
    assert world.models_of(Unload) == "A"
    assert [at_s for at_s, item in world.log if isinstance(item, KeepSpare)] == [21.5, 119.5]


@pytest.mark.parametrize(
    "per_s",
    [
        THRASHING,
        Paging(compressed_bytes=400 * MIB, decompressed_bytes=300 * MIB),  # with no swap at all
        Paging(refault_bytes=100 * MIB, stall_s=0.5),
        Paging(swap_in_bytes=2 * MIB, swap_out_bytes=2 * MIB, stall_s=0.9),  # on a slow disk
        Paging(swap_in_bytes=400 * MIB),  # Linux does not write again what was only read
    ],
)
def test_thrashing_takes_the_last_idle_model_and_holds_background_work_until_it_is_over(per_s):
    world = auto()
    world.send("A")
    world.change(19.9, others_gib=15, per_s=per_s), world.change(39.9, others_gib=2, per_s=QUIET)
    sweep = world.send("B", at_s=30, priority=BACKGROUND)
    world.run(until_s=31)
    assert world.when(Unload) == 26.5
    assert world.view.why_held_up("B").reason is Reason.PRESSURE
    world.run()
    assert world.when(Start, sweep) == 61.5


def test_held_background_work_still_starts_within_its_bound():
    world = auto(until_s=400)
    world.others_gib, world.per_s = 15, THRASHING
    task = world.send("A", at_s=10, priority=BACKGROUND)
    world.run()
    assert world.when(Start, task) == pytest.approx(310)


def test_lasting_thrashing_does_not_make_a_busy_model_flap():
    world = auto(until_s=600)
    world.change(5, others_gib=15, per_s=THRASHING)
    world.client("A", 50, gap_s=10)
    world.run(until_s=500)
    assert len(world.all(Load)) == 2


def test_no_model_joins_one_whose_own_load_has_strained_the_machine():
    world = auto()
    world.send("A", run_s=0.1), world.send("B")
    world.change(1, kernel_level=KernelLevel.WARN)
    world.run(until_s=3)
    assert [(a.model, a.why.reason) for a in world.all(Unload)] == [("A", Reason.PRESSURE)]


@pytest.mark.parametrize("per_s", [THRASHING, Paging(refault_bytes=2 * GIB)])
def test_a_load_that_thrashes_is_stopped_and_tried_again_once_there_is_room(per_s):
    world = auto()
    world.others_gib, world.per_s, world.slowdown = 13, per_s, 50
    task = world.send("A", at_s=0.1)
    world.change(8, per_s=QUIET, slowdown=1), world.change(11.9, others_gib=2)
    world.run()
    assert world.all(Unload)[0].why.reason is Reason.THRASHING
    assert (world.when(Unload), loads_at(world)) == (7, [0.1, 12])
    assert world.when(Finished, task)


def test_a_load_that_only_needed_longer_gets_through_at_a_later_try():
    world = auto(wait_bounds_s=dict.fromkeys(Priority, 300))
    world.others_gib, world.per_s, world.slowdown = 13, THRASHING, 10
    task = world.send("A", run_s=0.1)
    world.run()
    assert loads_at(world) == [0, 17, 51]
    assert world.when(Finished, task) and not world.all(Fail)


def test_a_shortage_that_lasts_ends_the_job_at_its_bound_with_numbers_that_agree():
    world = auto(until_s=400)
    world.others_gib, world.per_s, world.slowdown = 13, THRASHING, 100
    first, later = world.send("A"), world.send("A", at_s=60)
    world.change(32, per_s=QUIET, slowdown=1)
    world.run()
    [failed] = world.all(Fail)
    assert failed.task == first and world.when(Fail) < 32
    message = refusal("A", failed.why).message
    assert "needs 4.00 GiB and a reserve of 1.60 GiB, and there is room for 4.00 GiB" in message
    assert world.when(Finished, later) == 63


def test_a_first_task_that_thrashing_has_slowed_is_stopped():
    world = auto()
    task = world.send("A", run_s=20)
    world.change(4.9, others_gib=13, per_s=THRASHING, slowdown=10)
    world.run(until_s=20)
    assert world.when(Fail, task) == 11.5
    assert "50 MiB/s of memory had to be read back" in refusal("A", world.all(Fail)[0].why).message


@pytest.mark.parametrize(("ends_at_s", "unloads"), [(40, 0), (1000, 1)])
def test_a_later_task_may_end_and_its_model_leaves_only_if_the_thrashing_lasts(ends_at_s, unloads):
    world = auto(until_s=130)
    world.send("A")
    task = world.send("A", at_s=5, run_s=30)
    world.change(19.9, others_gib=13, per_s=THRASHING, slowdown=5)
    world.change(ends_at_s, per_s=QUIET, slowdown=1)
    world.run()
    assert (world.when(Warn), world.all(Warn)[0].why.reason) == (26.5, Reason.COLLAPSED)
    assert world.when(Finished, task) and len(world.all(Unload)) == unloads
    assert world.seat.models["A"].costs.prefill_tokens_per_s == pytest.approx(100)


def test_an_engine_that_is_silent_until_it_is_done_is_not_slow_before_its_time():
    world = auto(step_s=100)
    world.add_model("O", 4, ModelKind.GENERATES)
    task = world.send("O", run_s=30)
    world.change(3, others_gib=13, per_s=THRASHING)
    world.run(until_s=33)
    assert world.when(Finished, task) == 32 and not world.all(Unload | Warn)
