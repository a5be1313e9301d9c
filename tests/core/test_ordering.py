from dataclasses import replace

import pytest

from scheduler.core.actions import Fail, Load, Pause, Reason, Start, Stop, Unload
from scheduler.core.events import Cancelled, Finished, Loaded, LoadFailed, Lost, Unloaded
from scheduler.core.policy import WAIT_BOUNDS_S
from scheduler.errors import Fault, HotseatError
from tests.support.core import BACKGROUND, INTERACTIVE, NORMAL, STEP_S, World


def test_an_interleaved_queue_costs_one_load_for_each_model():
    world = World()
    for model in "ABAACABC":
        world.send(model)
    world.run()
    assert world.models_of(Load) == "ABC"
    assert world.models_of(Start) == "AAAABBCC"


def test_the_old_model_is_gone_before_the_next_load_starts():
    world = World()
    world.send("A"), world.send("B")
    world.run()
    order = [type(item) for _, item in world.log if isinstance(item, Load | Unload | Unloaded)]
    assert order == [Load, Unload, Unloaded, Load]


def test_a_switch_never_ends_running_work():
    world = World()
    long = world.send("A", run_s=100)
    world.send("B", at_s=3, priority=INTERACTIVE)
    world.run()
    assert world.when(Finished, long) <= world.when(Unload)
    assert not world.all(Stop | Fail)


@pytest.mark.parametrize("priority", [INTERACTIVE, NORMAL, BACKGROUND])
def test_endless_traffic_for_one_model_does_not_starve_another(priority):
    world = World()
    for second in range(1000):
        world.send("A", at_s=second / 2, priority=INTERACTIVE)
    other = world.send("B", at_s=10, priority=priority)
    world.run()
    assert world.when(Start, other) <= 10 + WAIT_BOUNDS_S[priority] + 1


def test_two_clients_that_send_one_at_a_time_cost_loads_by_time_slice():
    world = World()
    world.client("A", 200), world.client("B", 200)
    world.run()
    assert len(world.all(Finished)) == 400
    assert len(world.all(Load)) <= 4 + 400 / 20


def test_two_long_backlogs_do_not_thrash_when_a_switch_outlasts_the_bound():
    world = World(load_s=12)
    for _ in range(200):
        world.send("A", priority=INTERACTIVE), world.send("B", priority=INTERACTIVE)
    world.run()
    assert 12 * len(world.all(Load)) < 0.4 * 400


def test_a_lone_client_that_alternates_is_not_made_to_wait_for_itself():
    world = World()
    turns = list("AB" * 10)
    world.on_answer = lambda _: turns and world.send(turns.pop(), world.now_s + 0.01)
    world.send("A")
    world.run()
    assert world.now_s == pytest.approx(2 + 21 * 1 + 20 * (2.1 + 0.01))


def test_gaps_longer_than_a_round_trip_are_not_waited_out():
    world = World(load_s=0.2)
    world.client("A", 10, gap_s=3)
    sweep = world.client("B", 100, priority=BACKGROUND, run_s=0.2)
    world.run(until_s=30)
    assert len(sweep) > 50


def test_higher_priority_is_worth_a_switch():
    world = World()
    for _ in range(50):
        world.send("A", priority=BACKGROUND)
    reply = world.send("B", at_s=5.5)
    world.run()
    assert world.when(Start, reply) == pytest.approx(6 + 2.1)


@pytest.mark.parametrize("at_s", [3.0, 12.99, 13.0, 13.05, 13.1, 14])
def test_a_request_finishes_whichever_state_an_idle_unload_is_in(at_s):
    world = World(idle_unload_s=10)
    world.send("A")
    late = world.send("A", at_s=at_s)
    world.run()
    assert world.when(Finished, late)
    assert world.all(Unload)[-1].why.reason is Reason.IDLE


def test_a_fresh_model_serves_its_request_before_anything_evicts_it():
    world = World()
    first = world.send("A", priority=BACKGROUND)
    world.send("B", at_s=1, priority=INTERACTIVE)
    world.run()
    assert world.when(Finished, first) <= world.when(Unload)


def test_a_switch_whose_requests_were_all_cancelled_loads_nothing():
    world = World()
    world.send("A")
    world.at(5.05, Cancelled(world.send("B", at_s=5).id))
    world.run()
    assert world.models_of(Load) == "A"


def test_an_urgent_task_goes_between_steps_and_nothing_is_computed_twice():
    world = World()
    long = world.send("A", run_s=20)
    urgent = world.send("A", at_s=5.1, priority=INTERACTIVE)
    world.run()
    assert world.when(Start, urgent) <= 5.1 + STEP_S
    assert world.when(Finished, long) == pytest.approx(2 + 20 + 1)


@pytest.mark.parametrize("overdue_model", "AB")
def test_an_urgent_read_cuts_in_even_when_others_have_reached_their_bound(overdue_model):
    world = World()
    world.send("A", run_s=60)
    world.send(overdue_model, at_s=3, run_s=60)
    urgent = [world.send("A", 50, priority=INTERACTIVE)]
    urgent.append(world.send(overdue_model, 90, priority=INTERACTIVE))
    world.run()
    assert [world.when(Start, task) for task in urgent] == pytest.approx([50, 90], abs=STEP_S)


def test_endless_urgent_reads_delay_an_overdue_task_by_a_bounded_time():
    world = World()
    world.send("A", run_s=60)
    other = world.send("B", at_s=3)
    for _ in range(2):
        world.client("A", 500, at_s=40, priority=INTERACTIVE)
    world.run()
    assert world.when(Start, other) <= 2 + 60 + WAIT_BOUNDS_S[INTERACTIVE] + 1 + 2.1


def test_a_paused_task_pins_its_model():
    world = World()
    long = world.send("A", run_s=20, priority=BACKGROUND)
    world.send("A", at_s=5, priority=INTERACTIVE)
    world.send("B", at_s=5.6)
    world.run()
    assert world.all(Pause)
    assert world.when(Finished, long) <= world.when(Unload)


def test_an_engine_that_cannot_pause_yields_between_calls():
    world = World()
    model = world.seat.models["A"]
    model.facts = replace(model.facts, can_pause=False)
    long = world.send("A", run_s=20)
    world.send("A", run_s=20)
    urgent = world.send("A", at_s=5, priority=INTERACTIVE)
    hurried = world.send("A", at_s=5, priority=INTERACTIVE, deadline_s=3)
    world.run()
    assert world.when(Start, urgent) == world.when(Finished, long)
    assert world.when(Fail, hurried) == 5


def test_the_generator_comes_back_when_the_seat_is_quiet():
    world = World(generator="A")
    world.send("A"), world.send("B", at_s=10)
    later = world.send("A", at_s=60)
    world.run()
    assert world.models_of(Load) == "ABA"
    assert world.when(Start, later) == 60


def test_the_generator_does_not_keep_coming_back_for_nothing():
    world = World(generator="A")
    world.send("A")
    for minute in range(1, 10):
        world.send("B", at_s=60 * minute)
    world.run()
    assert world.models_of(Load) == "ABAB"


def test_a_dead_worker_fails_only_its_own_task():
    world = World()
    doomed, next_one = world.send("A", run_s=5), world.send("A")
    world.at(3, Lost("A"))
    world.run()
    assert [action.task for action in world.all(Fail)] == [doomed]
    assert world.when(Finished, next_one)


@pytest.mark.parametrize("fault", [Fault.BAD_MODEL_FILE, Fault.WORKER_DIED])
def test_one_failed_load_answers_all_who_wait_for_it(fault):
    world = World()
    for model in "A" * 54 + "B":
        world.send(model)
    world.at(1, LoadFailed("A", error := HotseatError(fault, "The engine's own words.")))
    world.run()
    assert [failed.error for failed in world.all(Fail)] == [error] * 54
    assert (world.models_of(Load), len(world.all(Finished))) == ("AB", 1)


def test_a_load_that_stalls_is_stopped():
    world = World(load_s=500)
    task = world.send("A")
    world.run()
    assert world.when(Fail, task) == 120
    assert world.all(Fail)[0].why.reason is Reason.STALLED
    assert not world.all(Loaded)
