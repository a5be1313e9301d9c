"""When work will start and end, from measured costs."""

from collections.abc import Iterator, Sequence

from scheduler.core import ordering
from scheduler.core.actions import Reason, Why
from scheduler.core.models import Model, ModelState
from scheduler.core.queue import Lane, TaskState
from scheduler.core.residency import Residency
from scheduler.core.tasks import Task

# A refusal must be nearly sure, so it counts on work going faster than measured. An old rate gets
# more doubt: were it too slow, and everything refused, nothing would ever correct it.
FRESH_RATE_S = 300
FRESH_OPTIMISM = 0.9
STALE_OPTIMISM = 0.5
UNUSED_COSTS_HALVE_IN_S = 6 * 3600


def why_too_late(
    task: Task, lanes: Sequence[Lane], running: TaskState | None, residency: Residency, now_s: float
) -> Why | None:
    """Counts only the work that is sure to come first."""
    model = residency.models[task.model]
    # A load that has never been measured is taken to be free.
    must_switch = model.state is not ModelState.RESIDENT and model.costs.load_s is not None
    switch_s = _trust(model, now_s) * residency.switch_s(model, now_s) if must_switch else 0
    ahead_s = sum(
        _surely_s(residency.models[lane.model], lane.prompt_tokens, now_s)
        for lane in lanes
        if lane.priority.rank < task.priority.rank
        or (lane.priority is task.priority and lane.model == task.model)
    )
    if running:
        busy, elapsed_s = residency.models[running.task.model], now_s - running.running_since_s
        if (
            must_switch
            or not busy.facts.can_pause
            or task.priority.rank >= running.task.priority.rank
        ):
            ahead_s += max(0, _surely_s(busy, running.task.prompt_tokens, now_s) - elapsed_s)
    return _late(task, ahead_s, switch_s, _surely_s(model, task.prompt_tokens, now_s), now_s)


def why_too_late_to_start(task: Task, model: Model, now_s: float) -> Why | None:
    return _late(task, 0, 0, _surely_s(model, task.prompt_tokens, now_s), now_s)


def expected_starts(
    claims: Sequence[ordering.Claim], busy_s: float, residency: Residency
) -> Iterator[tuple[ordering.Claim, TaskState, float]]:
    """Every waiting task in its likely order, with the seconds until it starts."""
    elapsed_s, seated = busy_s, None
    for claim in sorted(
        claims, key=lambda claim: (bool(claim.held), ordering.place_in_line(claim))
    ):
        model = residency.models[claim.lane.model]
        if model is not seated:
            elapsed_s, seated = elapsed_s + claim.switch_s, model
        for entry in claim.lane.entries.values():
            yield claim, entry, elapsed_s
            elapsed_s += max(0, model.costs.run_s(entry.task) - entry.usage.compute_s)


def _late(task: Task, ahead_s: float, switch_s: float, run_s: float, now_s: float) -> Why | None:
    left_s = task.deadline_at_s - now_s
    if ahead_s + switch_s + run_s <= left_s:
        return None
    return Why(Reason.DEADLINE, left_s=left_s, ahead_s=ahead_s, switch_s=switch_s, run_s=run_s)


def _surely_s(model: Model, prompt_tokens: int, now_s: float) -> float:
    if model.costs.prefill_tokens_per_s is None:
        return 0
    optimism = FRESH_OPTIMISM if now_s - model.ran_at_s < FRESH_RATE_S else STALE_OPTIMISM
    return min(optimism, _trust(model, now_s)) * model.costs.compute_s(prompt_tokens)


def _trust(model: Model, now_s: float) -> float:
    """In the costs of a model that is never used, perhaps because of those costs."""
    unused_s = now_s - max(model.ran_at_s, model.prepared_at_s)
    return float(0.5 ** (unused_s // UNUSED_COSTS_HALVE_IN_S))
