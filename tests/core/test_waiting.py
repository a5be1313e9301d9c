"""What a waiting task is said to wait for, and for how long."""

import pytest

from scheduler.core.actions import Reason, Wait
from tests.support.core import World


def test_each_change_in_what_a_task_waits_for_is_put_on_record_once():
    world = World()
    world.send("A", run_s=5)
    task = world.send("B", at_s=3)
    world.run()
    told = [(at_s, one.why.reason) for at_s, one in world.log if isinstance(one, Wait)]
    assert told == [(0, Reason.SWITCHING), (3, Reason.SEAT_BUSY), (7, Reason.SWITCHING)]
    assert world.all(Wait)[-1].task == task


@pytest.mark.parametrize("now_s", [15, 29])
def test_behind_an_overdue_load_or_task_nothing_is_said_to_start_at_once(now_s):
    world = World()
    world.slowdown = 10
    world.send("A"), world.send("A", run_s=2), world.send("A")
    world.at(now_s - 1, lambda: None)
    world.run(until_s=now_s)
    assert min(job.expected_start_s for job in world.view.queue()) >= 2


def test_a_task_that_waits_for_a_lingering_model_is_told_for_how_long():
    world = World()
    world.client("A", 8, gap_s=1)
    world.send("B", at_s=10.5)
    world.run(until_s=11)
    [job] = world.view.queue()
    assert job.waiting_for.reason is Reason.LINGERING
    assert job.expected_start_s == pytest.approx(1.27 + 2.1)
