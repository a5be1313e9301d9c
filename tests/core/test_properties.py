"""Promises 1 to 4, over random traffic and faults, checked from the log alone."""

import math
from collections import Counter
from functools import partial
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.core import actions, events
from scheduler.core.actions import Reason
from scheduler.core.models import ModelKind
from scheduler.core.policy import WAIT_BOUNDS_S
from scheduler.core.pressure import RESERVE_SHARE
from scheduler.core.tasks import Priority
from scheduler.memory.sample import KernelLevel, Paging
from scheduler.units import GIB, MIB
from tests.support.core import World

# A is the generator, E a light embedder and R a remote model. T and U are twins.
SIZES_GIB = {"A": 6, "B": 3, "C": 6, "E": 0.5, "R": 0, "T": 3, "U": 3}
HEAVY = set("ABCTU")

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
moments = st.integers(0, 600).map(lambda tenths: tenths / 10)
models = st.sampled_from("ABCERTU")
priorities = st.sampled_from(Priority)
runs = st.sampled_from([0.1, 1, 3, 12])
deadlines = st.sampled_from([math.inf, math.inf, 2, 15])
traffic = st.lists(st.tuples(models, moments, runs, priorities, deadlines), min_size=1, max_size=40)
THRASHING = {"per_s": Paging(50 * MIB, 50 * MIB), "others_gib": 14, "slowdown": 10}
conditions = st.sampled_from(
    [
        {"per_s": Paging(), "kernel_level": KernelLevel.NORMAL},
        {"per_s": Paging(swap_out_bytes=50 * MIB)},
        THRASHING,
        {"kernel_level": KernelLevel.WARN},
        {"others_gib": 9},
        {"others_gib": 1},
        {"held_gib": SIZES_GIB | {"A": 9}},
    ]
)
TROUBLES = {
    "cancel": st.integers(0, 39),
    "thrash as a task arrives": st.integers(0, 39),
    "lose": models,
    "change": conditions,
    "fail the sensor": st.none(),
    "dismiss": st.tuples(models, st.sampled_from([0, 5])),
    "load outside": st.sampled_from([*"ABCET", "foreign"]),
    "fail an unload": st.sampled_from("ABCE"),
}
faults = st.lists(
    st.one_of(st.tuples(moments, st.just(kind), what) for kind, what in TROUBLES.items()),
    max_size=12,
)


def play(sends, troubles, one_resident):
    world = World(sizes_gib=(6, 3, 6), one_resident=one_resident, generator="A", idle_unload_s=20)
    for name, kind in (("E", ModelKind.EMBEDS), ("R", ModelKind.REMOTE)):
        world.add_model(name, SIZES_GIB[name], kind, idle_unload_s=20)
    for name in "TU":
        world.add_model(name, 3, ModelKind.GENERATES, idle_unload_s=20, process_key="weights")
    world.watch_memory(80)
    world.change(70, per_s=Paging(), kernel_level=KernelLevel.NORMAL, slowdown=1)
    world.at(120, lambda: world.tell(events.Sampled(world.sample())))
    tasks = [world.send(*send) for send in sends]
    for at_s, kind, what in troubles:
        match kind:
            case "cancel":
                task = tasks[what % len(tasks)]
                world.at(sends[task.id][1] + at_s / 10, events.Cancelled(task.id))
            case "thrash as a task arrives":
                world.change(sends[what % len(sends)][1] + at_s / 100, **THRASHING)
            case "lose":
                world.at(at_s, events.Lost(what))
            case "change":
                world.change(at_s, **what)
            case "fail the sensor":
                world.at(at_s, events.Sampled(None))
            case "dismiss":
                world.at(at_s, events.Dismissed(*what))
            case "load outside":
                world.at(at_s, partial(world.load_outside, what))
            case "fail an unload":
                world.at(at_s, partial(world.stuck.add, what))
    world.run()
    return world, tasks


def replay(log):
    """Each entry, with what the log so far says is resident, loading, unloading and computing."""
    now = SimpleNamespace(resident=set(), loading=set(), unloading=set(), computing={}, sample=None)
    for _, item in log:
        yield item, now
        left = None
        match item:
            case actions.Start(task):
                now.computing[task.id] = task.model
            case events.Finished(task_id) | events.Paused(task_id):
                now.computing.pop(task_id, None)
            case actions.TakeOver(model, _, left):
                now.resident.add(model)
            case actions.Load(model):
                now.loading.add(model)
            case actions.Unload(left):
                now.unloading.add(left)
            case (
                events.Loaded(model)
                | events.UnloadFailed(model)
                | events.LoadedOutside(model, True)
            ):
                now.resident.add(model), now.loading.discard(model), now.unloading.discard(model)
            case events.Unloaded(model):
                now.unloading.discard(model)
                now.sample = now.sample and now.sample.without(model)
            case events.Lost(model) if model in now.resident:
                now.sample, left = now.sample and now.sample.without(model), model
            case events.Sampled(sample):
                now.sample = sample
        now.resident.discard(left), now.loading.discard(left)
        now.computing = {task: model for task, model in now.computing.items() if model != left}


@seeded
@given(traffic, faults, st.booleans())
def test_one_model_computes_at_a_time_and_it_is_the_one_that_was_named(sends, troubles, one):
    world, _ = play(sends, troubles, one)
    for item, now in replay(world.log):
        computing = set(now.computing.values())
        is_seat_free = not (HEAVY & (computing | now.loading) or now.unloading)
        match item:
            case actions.Start(task):
                named, _, _, priority, _ = sends[task.id]
                assert (task.model, task.priority) == (named, priority) and named in now.resident
                assert is_seat_free if named in HEAVY else named == "R" or named not in computing
            case actions.Load(model):
                assert is_seat_free or model not in HEAVY
                assert not (model in "TU" and set("TU") & (now.resident | now.unloading))
            case actions.TakeOver(_, _, twin):
                assert twin in now.resident - computing
            case actions.Unload(model, why) if model in computing:
                assert why.reason in (Reason.STALLED, Reason.THRASHING)


@seeded
@given(traffic, faults, st.booleans())
def test_a_second_model_loads_only_into_room_on_a_calm_machine(sends, troubles, one):
    """A model whose unload has failed is still there, and so is one that was loaded outside."""
    world, _ = play(sends, troubles, one)
    for item, now in replay(world.log):
        if not isinstance(item, actions.Load) or item.model == "R":
            continue
        assert not (one and (now.resident | now.loading) - {"R"})
        if item.model in HEAVY and now.resident & HEAVY:
            needed = SIZES_GIB[item.model] * GIB
            assert now.sample.room_bytes >= needed + int(16 * GIB * RESERVE_SHARE)
            assert now.sample.levels.kernel_level is KernelLevel.NORMAL


@seeded
@given(traffic, faults, st.booleans())
def test_in_the_end_every_model_of_ours_has_left_and_no_foreign_one_was_touched(
    sends, troubles, one
):
    world, _ = play(sends, troubles, one)
    *_, (_, last) = replay(world.log)
    assert not (last.resident or last.loading or last.unloading)
    assert {unload.model for unload in world.all(actions.Unload)} <= SIZES_GIB.keys()


@seeded
@given(st.lists(st.tuples(st.sampled_from("AER"), moments, runs), min_size=1, max_size=20))
def test_a_light_embedder_or_a_remote_model_never_makes_another_leave(sends):
    world, _ = play(sends, [], one_resident=False)
    assert {unload.why.reason for unload in world.all(actions.Unload)} == {Reason.IDLE}


@seeded
@given(models, runs, st.sampled_from([0, 5]), st.booleans())
def test_a_dismissed_model_leaves_in_time_unless_it_is_used_again(model, run_s, within_s, is_used):
    done_s = 2 + run_s
    sends = [(model, 0, run_s)] + [(model, done_s + 1, run_s)] * is_used
    world, _ = play(sends, [(done_s + 0.5, "dismiss", (model, within_s))], one_resident=True)
    reason = world.all(actions.Unload)[0].why.reason
    if is_used and within_s:
        assert reason is Reason.IDLE
    else:
        assert reason is Reason.DISMISSED and world.when(actions.Unload) <= done_s + 0.5 + within_s


def test_the_random_faults_do_happen():
    """Hypothesis draws on every imported module's constants, so the examples vary with those."""
    unseen = {Reason.DISMISSED, Reason.BYPASS, Reason.UNLOAD_FAILED, Reason.LOST, Reason.THRASHING}
    unseen |= {"E", "R"}

    @settings(seeded, max_examples=600)
    @given(traffic, faults, st.booleans())
    def look(sends, troubles, one):
        for _, item in play(sends, troubles, one)[0].log if unseen else ():
            if isinstance(item, actions.Unload | actions.Fail):
                unseen.discard(item.why.reason)
            elif isinstance(item, actions.Start):
                unseen.discard(item.task.model)

    look()
    assert not unseen


@seeded
@given(traffic, faults, st.booleans())
def test_every_task_ends_exactly_once(sends, troubles, one):
    world, tasks = play(sends, troubles, one)
    ends, cancelled = Counter(), set()
    for _, item in world.log:
        match item:
            case events.Cancelled(task_id) if not ends[task_id]:
                ends[task_id] += 1
                cancelled.add(task_id)
            case events.Finished(task_id) if task_id not in cancelled:
                ends[task_id] += 1
            case actions.Fail(task):
                ends[task.id] += 1
            case actions.Start(task):
                assert not ends[task.id]
    assert ends == {task.id: 1 for task in tasks}
    assert len(world.seat.tasks.queue) == 0 and not world.seat.tasks.computing


@seeded
@given(traffic, st.booleans())
def test_the_oldest_waiter_of_each_lane_starts_within_its_bound(sends, one):
    """Past its bound it lets by only the call in progress, paused work, and lanes due before it."""
    world, _ = play([send[:4] for send in sends], [], one)
    arrived, last_left, started = {}, {}, []
    for at_s, item in world.log:
        match item:
            case events.Arrived(task):
                arrived[task.id] = at_s, (task.model, task.priority)
            case events.Finished(task_id) | events.Paused(task_id):
                last_left[arrived[task_id][1]] = at_s
            case actions.Start(task, why):
                since_s, lane = arrived[task.id]
                due_s = max(since_s, last_left.get(lane, 0)) + WAIT_BOUNDS_S[task.priority]
                if why.reason is Reason.BESIDE:  # it takes nobody's turn
                    continue
                ahead = [(other, r) for when_s, other, r in started if when_s > due_s]
                forced = (Reason.BOUND_REACHED, Reason.PAUSED, Reason.URGENT)
                unforced = [r for _, r in ahead if r not in forced]
                assert len(unforced) <= 1  # the task that a switch in progress was for
                turns = Counter(other for other, r in ahead if r is Reason.BOUND_REACHED)
                assert max(turns.values(), default=0) <= 1
                assert at_s <= due_s + (1 + len(ahead)) * (12 + 2.2)
                started.append((at_s, lane, why.reason))


@seeded
@given(priorities, priorities, runs, moments, st.sampled_from([0, 0.01, 0.5]))
def test_under_endless_traffic_the_other_model_starts_within_its_bound(busy, own, run_s, at_s, gap):
    world = World()
    for _ in range(1 if gap else 3):
        world.client("A", 4000, gap_s=gap, run_s=run_s, priority=busy)
    task = world.send("B", at_s=at_s, priority=own)
    world.run(until_s=at_s + WAIT_BOUNDS_S[own] + run_s + 0.01)
    assert world.when(actions.Start, task) is not None
