"""The routing rules, against a real seat. A is the generator, and B the judge."""

import math
from dataclasses import dataclass, field

import pytest

from scheduler.core import routing
from scheduler.core.actions import Reason, Why
from scheduler.core.routing import Role, RoutingRule
from scheduler.core.tasks import Task
from scheduler.errors import Fault
from tests.support.core import THRASHING, TOKENS_PER_S, World

OWN_THRESHOLD = RoutingRule(threshold_fits_judge=False)
NO_WORSE = RoutingRule(judge_is_no_worse=True)


@dataclass
class Question:
    """It takes a second on either model."""

    rule: RoutingRule = field(default_factory=RoutingRule)
    deadline_at_s: float = math.inf
    unfit: Reason | None = None

    def why_judge_cannot_answer(self):
        return self.unfit and Why(self.unfit)

    def task_on(self, model):
        return Task(0, "", model, deadline_at_s=self.deadline_at_s, prompt_tokens=TOKENS_PER_S)


def with_resident(model, **policy):
    """The model has answered, and the time is 3 s."""
    world = World(**({"generator": "A", "judge": "B"} | policy))
    world.send(model)
    world.run()
    return world


def told(route):
    return route and (route.role, route.why.reason, route.is_second_best)


@pytest.mark.parametrize(
    ("margin", "mass", "rule", "role", "reason"),
    [
        (2.0, 0.9, RoutingRule(), Role.GENERATOR, Reason.CLEAR),
        (0.9, 0.9, RoutingRule(), Role.JUDGE, Reason.CLOSE_CALL),
        (2.0, 0.4, RoutingRule(), Role.JUDGE, Reason.LOW_LABEL_MASS),
        (0.9, 0.9, OWN_THRESHOLD, Role.GENERATOR, Reason.CLOSE_CALL),
        (2.0, 0.4, OWN_THRESHOLD, Role.GENERATOR, Reason.LOW_LABEL_MASS),
        (2.0, 0.9, RoutingRule(close_log_odds=3), Role.JUDGE, Reason.CLOSE_CALL),
        (0.0, 0.9, RoutingRule(asks_judge=False), Role.GENERATOR, Reason.JUDGE_NO_BETTER),
    ],
)
def test_a_read_stands_unless_it_is_in_doubt(margin, mass, rule, role, reason):
    assert told(routing.route_read(margin, mass, rule)) == (role, reason, False)


@pytest.mark.parametrize(
    ("resident", "question", "expected"),
    [
        ("B", Question(), None),
        ("B", Question(NO_WORSE), (Role.JUDGE, Reason.JUDGE_NO_WORSE, False)),
        ("A", Question(NO_WORSE), None),
        ("B", Question(NO_WORSE, unfit=Reason.STALE_LESSON), None),
        ("B", Question(deadline_at_s=5), (Role.JUDGE, Reason.DEADLINE, True)),
        ("B", Question(deadline_at_s=3.1), None),
        ("B", Question(OWN_THRESHOLD, deadline_at_s=5), None),
    ],
)
def test_a_resident_judge_goes_first_only_to_save_a_deadline_or_a_load(
    resident, question, expected
):
    route = routing.route_before_reading("auto", [question], with_resident(resident).view)
    assert told(route) == expected
    assert route is None or route.reloads_generator == (route.why.reason is Reason.DEADLINE)


def test_a_named_model_is_never_replaced_and_a_lone_judge_answers_auto():
    named = routing.route_before_reading("A", [Question(NO_WORSE)], with_resident("B").view)
    alone = routing.route_before_reading(
        "auto", [Question()], with_resident("B", generator=None).view
    )
    assert told(named) == (Role.NAMED, Reason.NAMED, False)
    assert told(alone) == (Role.JUDGE, Reason.ONLY_MODEL, False)


def kept(world, **questions):
    routes = routing.routes_kept_from_judge(questions, world.view)
    assert all(told(route)[::2] == (Role.GENERATOR, True) for route in routes.values())
    return {name: route.why.reason for name, route in routes.items()}


def test_a_close_call_stays_with_the_generator_where_the_judge_cannot_be_had():
    world, unfit = with_resident("A"), Question(unfit=Reason.JUDGE_CANNOT_TAKE)
    assert kept(world, fit=Question(), unfit=unfit) == {"unfit": Reason.JUDGE_CANNOT_TAKE}
    assert kept(world, late=Question(deadline_at_s=5)) == {"late": Reason.DEADLINE}
    assert kept(with_resident("A", judge=None), any=Question()) == {"any": Reason.NO_JUDGE}
    world.others_gib, world.per_s = 15, THRASHING
    world.watch_memory(20)
    world.run(until_s=20)
    assert kept(world, any=Question()) == {"any": Reason.PRESSURE}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault.DEADLINE, Reason.DEADLINE),
        (Fault.NO_ROOM, Reason.NO_ROOM),
        (Fault.WORKER_DIED, Reason.JUDGE_FAILED),
    ],
)
def test_the_read_stands_if_the_judge_fails(fault, reason):
    assert told(routing.route_after_judge_failed(fault)) == (Role.GENERATOR, reason, True)
