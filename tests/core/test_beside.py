"""Light embedders, remote models and twins."""

import pytest

from scheduler.core import events
from scheduler.core.actions import Fail, Load, Reason, Start, TakeOver, Unload
from scheduler.core.models import ModelKind
from scheduler.units import GIB
from tests.support.core import BACKGROUND, INTERACTIVE, World


def machine(**policy):
    """E is a light embedder, and R a remote model."""
    world = World(**{"one_resident": False, "generator": "A"} | policy)
    world.add_model("E", 0.5, ModelKind.EMBEDS)
    world.add_model("R", 0, ModelKind.REMOTE)
    world.watch_memory(200)
    return world


@pytest.mark.parametrize("model", "ER")
@pytest.mark.parametrize("at_s", [1, 10], ids=["during a load", "during a reply"])
def test_it_loads_and_computes_while_the_generator_has_the_seat(model, at_s):
    world = machine()
    world.send("A", run_s=90)
    task = world.send(model, at_s, deadline_s=5)
    world.run()
    assert world.when(Start, task) == at_s + 2 and not world.all(Fail)


@pytest.mark.parametrize("model", "ER")
def test_the_seat_does_not_wait_for_it(model):
    world = machine()
    world.send(model, run_s=90)
    task = world.send("A", 10, priority=INTERACTIVE, deadline_s=5)
    world.run()
    assert world.when(Start, task) == 12 and not world.all(Fail)


def test_a_remote_model_takes_calls_together_and_an_embedder_by_priority():
    world = machine(one_resident=True)
    remote = [world.send("R", run_s=30) for _ in range(3)]
    late, urgent = (world.send("E", priority=one) for one in (BACKGROUND, INTERACTIVE))
    world.run()
    assert [world.when(Start, task) for task in (*remote, urgent, late)] == [2, 2, 2, 2, 3]


@pytest.mark.parametrize("policy", [{"one_resident": True}, {"budget_bytes": int(4.2 * GIB)}])
def test_an_embedder_that_does_not_fit_takes_turns_and_starves_nobody(policy):
    world = machine(**policy)
    world.client("E", 100, gap_s=0)
    task = world.send("A", 5.5)
    world.run()
    assert world.when(Start, task) <= 5.5 + 30 + 1
    assert world.models_of(Load)[:3] == "EAE" and world.models_of(Start).count("E") == 100


def test_an_embedder_in_a_role_takes_the_seat():
    world = machine(judge="E")
    world.send("A", run_s=20)
    task = world.send("E", 5)
    world.run()
    assert world.when(Start, task) >= 22


def test_a_call_beside_the_seat_stalls_like_any_other():
    world = machine(stall_s=5)
    world._step_s = 60
    world.send("R", run_s=60)
    world.run()
    assert [fail.why.reason for fail in world.all(Fail)] == [Reason.STALLED]


def with_twins(options_of_u="", **policy):
    world = machine(**policy)
    for name, options in (("T", ""), ("U", options_of_u)):
        world.add_model(name, 4, ModelKind.GENERATES, 50, process_key="w", process_options=options)
    for turn, name in enumerate("TUTU"):
        world.send(name, 10 * turn)
    return world


@pytest.mark.parametrize("one", [True, False])
def test_twins_share_one_load(one):
    world = with_twins(one_resident=one)
    world.run(until_s=40)
    assert (world.models_of(Load), world.models_of(TakeOver)) == ("T", "UTU")
    assert world.view.residents() == ["U"]


def test_twins_with_other_options_replace_each_other_however_much_room_there_is():
    world = with_twins("a larger context")
    world.run(until_s=40)
    assert (world.models_of(Load), world.models_of(Unload)) == ("TUTU", "TUT")


def test_a_caller_can_keep_a_model_or_dismiss_it_through_its_twin():
    world = with_twins()
    world.at(32, events.Kept("T", 100))
    world.at(110, events.Dismissed("T", 0))
    world.run()
    assert world.when(Unload) == 110
