"""A model that is told to leave, and one that will not."""

import pytest

from scheduler.core.actions import Fail, Load, Reason, Start, Unload
from scheduler.core.events import Dismissed, Finished, Unloaded
from scheduler.daemon.refusals import refusal
from scheduler.errors import Fault
from tests.support.core import World, auto


@pytest.mark.parametrize("at_s", [1, 3])
@pytest.mark.parametrize("within_s", [0, 5])
def test_a_model_dismissed_while_it_loads_or_computes_leaves_after_its_work(at_s, within_s):
    world = World()
    world.send("A", run_s=2), world.send("A", run_s=2)
    world.at(at_s, Dismissed("A", within_s))
    world.run()
    assert len(world.all(Finished)) == 2
    assert (world.when(Unload), world.all(Unload)[0].why.reason) == (6 + within_s, Reason.DISMISSED)


def test_a_worker_that_never_exits_fails_those_who_need_its_memory_until_it_does():
    world = World(stall_s=20)
    world.hung.add("A")
    world.send("A")
    stuck = [world.send("B", at_s=10) for _ in range(5)]
    world.at(50, Unloaded("A", 40))
    later = world.send("B", at_s=60)
    world.run()
    assert [world.when(Fail, task) for task in stuck] == [30] * 5
    assert refusal("B", world.all(Fail)[0].why).fault is Fault.STALLED
    assert world.when(Load) == 0 and world.when(Start, later) == 62


def test_a_worker_that_never_exits_does_not_keep_stopping_a_model_that_fits_beside_it():
    world = auto(stall_s=20, idle_unload_s=10)
    world.hung.add("A")
    world.send("A")
    tasks = world.client("B", 40, at_s=5, gap_s=1)
    world.run(until_s=200)
    assert len(tasks) == 40 and all(world.when(Finished, task) for task in tasks)
