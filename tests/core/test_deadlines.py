from dataclasses import replace

from scheduler.core.actions import Fail, Load, Reason, Start
from scheduler.core.events import Arrived, Cancelled, Finished
from scheduler.core.tasks import Task
from tests.support.core import BACKGROUND, INTERACTIVE, World


def test_a_deadline_that_cannot_be_met_is_refused_on_arrival_with_the_numbers():
    world = World()
    world.send("A")
    task = world.send("A", at_s=10, run_s=5, deadline_s=2)
    world.run()
    [refusal] = world.all(Fail)
    assert world.when(Fail, task) == 10
    assert refusal.why.reason is Reason.DEADLINE
    assert refusal.why.numbers["left_s"] == 2 < refusal.why.numbers["run_s"]


def test_of_many_questions_those_that_fit_are_kept():
    world = World()
    world.send("A")
    tasks = [world.send("A", at_s=10, run_s=0.5, deadline_s=2) for _ in range(20)]
    world.run()
    assert [task for task in tasks if world.when(Finished, task)] == tasks[:4]


def test_a_refusal_for_a_cold_model_loads_it_for_the_next_try():
    world = World(load_s=7)
    world.send("B")
    first = world.send("A", at_s=20, deadline_s=2, priority=INTERACTIVE)
    second = world.send("A", at_s=40, deadline_s=2, priority=INTERACTIVE)
    world.run()
    assert world.when(Fail, first) == 20
    assert world.when(Finished, second) == 41


def test_a_hook_does_not_fail_open_for_ever_beside_a_sweep():
    world = World(load_s=7)
    world.client("B", 100, priority=BACKGROUND)
    hooks = [world.send("A", 20 + 5 * n, deadline_s=2, priority=INTERACTIVE) for n in range(8)]
    world.run()
    assert all(world.when(Finished, hook) for hook in hooks[2:])
    assert world.models_of(Load) == "BAB"


def test_a_deadline_brings_a_switch_forward():
    world = World()
    for _ in range(25):
        world.send("A")
    task = world.send("B", at_s=3, deadline_s=10)
    world.run()
    assert world.when(Finished, task) <= 13


def test_nothing_is_refused_on_a_guess():
    world = World(load_s=0.1)
    model = world.seat.models["A"]
    model.costs = replace(model.costs, load_s=None, prefill_tokens_per_s=None)
    task = world.send("A", run_s=0.5, deadline_s=1)
    world.run()
    assert world.when(Start, task) and not world.all(Fail)


def misjudged(world, at_s):
    """A task that the forecast takes for 1.6 s, with half a second to run in."""
    return world.send("A", at_s=at_s, run_s=1.6, deadline_s=0.5)


def test_a_forecast_that_is_wrong_refuses_only_once():
    world = World()
    world.send("A")
    world.change(9, slowdown=0.1)
    tasks = [misjudged(world, 10 + second) for second in range(21)]
    world.run()
    assert [task for task in tasks if not world.when(Finished, task)] == tasks[:1]


def test_a_trial_takes_all_of_a_jobs_questions():
    world = World()
    world.send("A")
    world.change(9, slowdown=0.1)
    for job, at_s in (("first", 10), ("second", 20)):
        for _ in range(10):
            task = Task(next(world.ids), job, "A", deadline_at_s=at_s + 2, prompt_tokens=100)
            world.at(at_s, Arrived(task))
    world.run()
    assert {failed.task.job for failed in world.all(Fail)} == {"first"}


def test_a_forecast_that_is_right_is_put_to_the_test_ever_more_rarely():
    world = World()
    world.send("A")
    for second in range(10, 1000, 5):
        world.at(second + 0.5, Cancelled(misjudged(world, second).id))
    world.run()
    starts_s = [at_s for at_s, item in world.log if isinstance(item, Start)]
    assert starts_s == [2, 15, 50, 115, 240, 485, 970]


def test_a_trial_never_holds_up_another_job():
    world = World()
    world.send("A"), misjudged(world, 10)
    world.send("A", at_s=20, run_s=0.1)
    task = misjudged(world, 20.05)
    world.run()
    assert world.when(Fail, task) == 20.05


def test_the_costs_of_a_model_that_is_never_asked_fade():
    world = World(load_s=7)
    world.send("A")
    world.run()

    def refused_after(hours):
        world.now_s = hours * 3600
        return world.view.why_refused(Task(0, "", "B", deadline_at_s=world.now_s + 4))

    assert refused_after(5) and not refused_after(6)
