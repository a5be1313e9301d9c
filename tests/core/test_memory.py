import pytest

from scheduler.core.actions import Fail, KeepSpare, Load, Reason, Start, Unload, Warn
from scheduler.core.costs import PEAK_LIFETIME_S
from scheduler.core.events import Finished, Progressed, Sampled
from scheduler.core.pressure import CALM_AFTER_S
from scheduler.core.tasks import Usage
from scheduler.memory.macos import MacReader
from scheduler.memory.sample import Footprint, KernelLevel, Levels, Paging, Sample
from scheduler.units import GIB, MIB
from tests.support.core import BACKGROUND, World
from tests.support.m1 import M1

SWAPPING = Paging(swap_out_bytes=50 * MIB)
THRASHING = Paging(swap_in_bytes=50 * MIB, swap_out_bytes=50 * MIB)


def auto(until_s=200, **arguments):
    world = World(one_resident=False, **arguments)
    world.watch_memory(until_s)
    return world


def alternate(world, times=5, start_s=0):
    for turn in range(2 * times):
        world.send("AB"[turn % 2], at_s=start_s + 5 * turn)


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


def test_the_measured_peak_replaces_the_estimate_and_then_expires():
    world = auto(until_s=10)
    world.held_gib["A"] = 3
    world.send("A")
    world.run()
    model = world.seat.models["A"]
    assert model.needed_bytes(10) == 3 * GIB
    assert model.needed_bytes(10 + PEAK_LIFETIME_S) == 4 * GIB


def test_pressure_sheds_the_spare_then_idle_models_then_holds_background_work():
    world = auto(until_s=100)
    world.send("A")
    world.change(19.9, per_s=SWAPPING), world.change(39.9, per_s=Paging())
    sweep = world.send("B", at_s=25, priority=BACKGROUND)
    normal = world.send("A", at_s=30)
    world.run(until_s=26)
    assert (world.when(KeepSpare), world.when(Unload)) == (20, 20.5)
    assert world.view.why_held_up("B").reason is Reason.PRESSURE
    world.run()
    assert world.when(Start, normal) == 32
    assert 39.5 + CALM_AFTER_S <= world.when(Start, sweep) <= 42 + CALM_AFTER_S
    assert [action.keep for action in world.all(KeepSpare)] == [False, True]


def test_held_background_work_still_starts_within_its_bound():
    world = auto(until_s=400)
    world.kernel_level = KernelLevel.WARN
    task = world.send("A", at_s=10, priority=BACKGROUND)
    world.run()
    assert world.when(Start, task) == pytest.approx(310)


def test_one_strained_sample_costs_only_the_spare():
    world = auto()
    world.send("A")
    world.change(19.9, per_s=SWAPPING), world.change(20.1, per_s=Paging())
    world.run()
    assert world.all(KeepSpare) and not world.all(Unload)


def test_old_swap_and_pages_coming_back_trigger_nothing():
    world = World(one_resident=False)
    levels = Levels(16 * GIB, 12 * GIB, 0, swap_used_bytes=17 * GIB)
    for second in range(60):
        world.at(second, Sampled(Sample(levels, Paging(swap_in_bytes=100 * MIB))))
    alternate(world)
    world.run()
    assert not world.all(Unload | KeepSpare)


def test_a_loads_own_paging_is_not_pressure():
    world = auto()
    world.per_s = SWAPPING
    world.change(3.1, per_s=Paging())
    world.send("A", at_s=-1)
    world.run()
    assert not world.all(Unload | KeepSpare)


def test_no_model_joins_one_whose_own_load_has_strained_the_machine():
    world = auto()
    world.send("A", run_s=0.1), world.send("B")
    world.change(1, kernel_level=KernelLevel.WARN)
    world.run(until_s=3)
    assert [(a.model, a.why.reason) for a in world.all(Unload)] == [("A", Reason.PRESSURE)]


def test_lasting_pressure_does_not_make_a_busy_model_flap():
    world = auto(until_s=600)
    world.change(5, kernel_level=KernelLevel.WARN)
    world.client("A", 50, gap_s=10)
    world.run(until_s=500)
    assert len(world.all(Load)) == 2


def test_a_pair_parts_when_room_runs_out_and_does_not_rejoin_at_the_same_edge():
    world = auto()
    alternate(world, times=10)
    world.change(20, others_gib=7.5), world.change(40, others_gib=7)
    world.run()
    assert world.all(Unload)[0].why.reason is Reason.NO_ROOM
    assert len(world.seat.residency.residents) == 1


def test_a_load_that_thrashes_is_stopped_and_tried_again_once_there_is_room():
    world = auto(load_s=10)
    world.others_gib, world.per_s = 13, THRASHING
    task = world.send("A", at_s=0.1)
    world.change(3.1, per_s=Paging()), world.change(20, others_gib=2)
    world.run()
    assert world.all(Unload)[0].why.reason is Reason.THRASHING
    assert [at_s for at_s, item in world.log if isinstance(item, Load)] == [0.1, 20.5]
    assert world.when(Finished, task)


def test_a_shortage_that_lasts_ends_the_job_at_its_bound_and_is_then_forgotten():
    world = auto(load_s=4, until_s=400)
    world.per_s = THRASHING
    first, other, later = world.send("A"), world.send("B", at_s=5), world.send("A", at_s=300)
    world.change(2.7, per_s=Paging())
    world.run()
    assert world.all(Fail)[0].why.reason is Reason.THRASHING
    assert 20 < world.when(Fail, first) <= 30
    assert world.when(Finished, other) < 15
    assert world.when(Finished, later)


def test_without_swap_thrashing_is_seen_in_weights_being_read_again():
    world = auto(load_s=30)
    world.others_gib, world.per_s = 13, Paging(refault_bytes=2 * GIB)
    world.send("A")
    world.run(until_s=20)
    assert world.all(Unload)[0].why.reason is Reason.THRASHING


def test_with_room_to_spare_another_programs_file_reads_do_not_stop_a_load():
    world = auto(load_s=30)
    world.per_s = Paging(refault_bytes=2 * GIB)
    task = world.send("A")
    world.run(until_s=40)
    assert world.when(Finished, task) and not world.all(Unload)


def test_a_growing_worker_is_reported_and_recycled_between_tasks():
    world = auto()
    world.send("A")
    long, after = world.send("A", at_s=5, run_s=10), world.send("A", at_s=6)
    world.change(8, held_gib={"A": 7}), world.change(15.05, held_gib={"A": 4})
    world.run()
    assert world.all(Warn)[0].why.reason is Reason.GROWING
    assert world.when(Finished, long) == world.when(Unload) < world.when(Start, after)
    assert world.seat.models["A"].needed_bytes(100) == 4 * GIB


def test_a_runaway_that_never_yields_is_ended_at_the_stall_limit():
    world = auto(stall_s=20)
    world.send("A")
    endless = world.send("A", at_s=5, run_s=1000)
    world.change(9.9, held_gib={"A": 7})
    world.run()
    assert world.when(Fail, endless) == 30


@pytest.mark.parametrize(("level", "recycled"), [(KernelLevel.WARN, 1), (KernelLevel.NORMAL, 0)])
def test_speed_that_collapses_is_a_fault_only_under_pressure(level, recycled):
    world = auto(until_s=16)
    world.send("A")
    task = world.send("A", at_s=5, run_s=10)
    world.change(6, kernel_level=level)
    world.at(9.2, Progressed(task.id, Usage(evaluated_tokens=10, prefill_s=4)))
    world.run()
    assert [action.why.reason for action in world.all(Warn)] == [Reason.COLLAPSED] * recycled
    assert len(world.all(Unload)) == recycled


def test_a_slow_load_is_no_stall_while_it_takes_more_memory():
    world = World(load_s=30, stall_s=8)
    world.watch_memory(40)
    for at_s in range(0, 30, 5):
        world.change(at_s, held_gib={"A": 1 + at_s / 10})
    task = world.send("A")
    world.run()
    assert world.when(Start, task) == 30
