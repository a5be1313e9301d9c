"""Promises 1 to 4, over random traffic and faults, checked from the log alone."""

import math
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.core import actions, events
from scheduler.core.actions import Reason
from scheduler.core.policy import WAIT_BOUNDS_S
from scheduler.core.pressure import RESERVE_SHARE
from scheduler.core.tasks import Priority
from scheduler.memory.sample import KernelLevel, Paging
from scheduler.units import GIB, MIB
from tests.support.core import World

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
moments = st.integers(0, 600).map(lambda tenths: tenths / 10)
models = st.sampled_from("ABC")
priorities = st.sampled_from(Priority)
runs = st.sampled_from([0.1, 1, 3, 12])
deadlines = st.sampled_from([math.inf, math.inf, 2, 15])
traffic = st.lists(st.tuples(models, moments, runs, priorities, deadlines), min_size=1, max_size=40)
conditions = st.sampled_from(
    [
        {"per_s": Paging(), "kernel_level": KernelLevel.NORMAL},
        {"per_s": Paging(swap_out_bytes=50 * MIB)},
        {"per_s": Paging(50 * MIB, 50 * MIB)},
        {"kernel_level": KernelLevel.WARN},
        {"others_gib": 9},
        {"others_gib": 1},
        {"held_gib": {"A": 9, "B": 3, "C": 6}},
    ]
)
faults = st.lists(
    st.tuples(moments, st.one_of(st.integers(0, 39), models, conditions, st.none())), max_size=10
)


def play(sends, troubles, one_resident):
    world = World(sizes_gib=(6, 3, 6), one_resident=one_resident, generator="A", idle_unload_s=20)
    world.watch_memory(80)
    world.change(70, per_s=Paging(), kernel_level=KernelLevel.NORMAL)
    world.at(120, lambda: world.tell(events.Sampled(world.sample())))
    tasks = [world.send(*send) for send in sends]
    for at_s, trouble in troubles:
        if isinstance(trouble, int):
            task = tasks[trouble % len(tasks)]
            world.at(sends[task.id][1] + at_s / 10, events.Cancelled(task.id))
        elif isinstance(trouble, str):
            world.at(at_s, events.Lost(trouble))
        elif trouble is None:
            world.at(at_s, events.Sampled(None))
        else:
            world.change(at_s, **trouble)
    world.run()
    return world, tasks


@seeded
@given(traffic, faults, st.booleans())
def test_one_model_computes_at_a_time_and_it_is_the_one_that_was_named(sends, troubles, one):
    world, tasks = play(sends, troubles, one)
    computing, resident, changing = None, set(), set()
    for _, item in world.log:
        match item:
            case actions.Start(task):
                assert computing is None and not changing
                assert task.model in resident and task.model == tasks[task.id].model
                computing = task
            case events.Finished() | events.Paused():
                computing = None
            case actions.Load(model):
                assert computing is None
                changing.add(model)
            case events.Loaded(model):
                changing.discard(model), resident.add(model)
            case actions.Unload(model, why):
                if computing and computing.model == model:
                    assert why.reason in (Reason.STALLED, Reason.THRASHING)
                    computing = None
                changing.add(model), resident.discard(model)
            case events.Unloaded(model):
                changing.discard(model)
            case events.Lost(model) if model in resident:
                resident.discard(model)
                computing = None if computing and computing.model == model else computing


@seeded
@given(traffic, faults, st.booleans())
def test_a_second_model_loads_only_into_room_on_a_calm_machine(sends, troubles, one):
    world, _ = play(sends, troubles, one)
    in_memory, loading, sample = set(), None, None
    for _, item in world.log:
        match item:
            case events.Sampled():
                sample = item.sample
            case actions.Load(model):
                if in_memory:
                    needed = {"A": 6, "B": 3, "C": 6}[model] * GIB
                    assert not one and sample is not None
                    assert sample.room_bytes >= needed + int(16 * GIB * RESERVE_SHARE)
                    assert sample.levels.kernel_level is KernelLevel.NORMAL
                in_memory.add(loading := model)
            case events.Loaded():
                loading = None
            case events.Unloaded(model) | events.Lost(model):
                if isinstance(item, events.Unloaded) or model != loading:
                    in_memory.discard(model)
                    sample = sample and sample.without(model)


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
    assert len(world.seat.queue) == 0 and world.seat.running is None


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
