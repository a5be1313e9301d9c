"""Recognises a worker that has gone wrong, or whose work is drowning in paging."""

import math
from collections.abc import Iterable, Iterator, Mapping

from scheduler.core.actions import Reason, Why
from scheduler.core.models import Model, ModelState
from scheduler.core.pressure import (
    MOST_S_PER_SAMPLE,
    REFAULT_BYTES_PER_S,
    THRASHING_AFTER_S,
    PressureGauge,
)
from scheduler.core.queue import TaskState
from scheduler.core.tasks import Usage
from scheduler.units import MIB

GROWTH_SHARE = 0.25
LEAST_GROWTH_BYTES = 64 * MIB
SLOW_LOAD_FACTOR = 1.25
SLOW_WORK_FACTOR = 2
SHORTEST_SLOWDOWN_S = 2
STEP_TOKENS = 32  # of a prompt, which may have been computed and not yet reported
REREADS = 1.5  # reading the weights once more is how they come back after they were dropped


def last_progress(
    models: Mapping[str, Model], computing: Iterable[TaskState]
) -> Iterator[tuple[Model, float]]:
    """For each load, unload and call. A runaway's progress no longer counts."""
    for model in models.values():
        if model.state in (ModelState.LOADING, ModelState.UNLOADING):
            yield model, max(model.active_at_s, model.stay.grew_at_s)
    for running in computing:
        model = models[running.task.model]
        runaway_s = model.stay.must_leave_since_s
        yield model, min(running.progressed_s, math.inf if runaway_s is None else runaway_s)


def why_growing(model: Model) -> Why | None:
    """Well past both its estimate and what it held after its first task."""
    if model.stay.settled is None:
        return None
    normal = max(model.stay.settled.total_bytes, model.facts.expected_bytes)
    growth = max(int(normal * GROWTH_SHARE), LEAST_GROWTH_BYTES)
    limit = normal + model.facts.working_bytes + model.facts.prompt_cache_bytes + growth
    if model.held_bytes <= limit:
        return None
    return Why(Reason.GROWING, held_bytes=model.held_bytes, limit_bytes=limit)


def note_rereads(model: Model, gauge: PressureGauge, elapsed_s: float) -> None:
    """Without swap, thrashing shows as the mapped weights being read again and again."""
    stay, per_s = model.stay, gauge.sample.per_s.refault_bytes if gauge.sample else 0
    if per_s >= REFAULT_BYTES_PER_S and gauge.is_short:
        seconds = min(elapsed_s, MOST_S_PER_SAMPLE)
        stay.rereading_s += seconds
        stay.reread_bytes += per_s * seconds
    else:
        stay.rereading_s = stay.reread_bytes = 0


def is_thrashing(model: Model, gauge: PressureGauge) -> bool:
    stay = model.stay
    rereads = stay.reread_bytes > REREADS * model.needed_bytes
    return gauge.is_thrashing or (rereads and stay.rereading_s >= THRASHING_AFTER_S)


def slowdown(model: Model, running: TaskState | None, now_s: float) -> dict[str, float] | None:
    """`took_s` and `usual_s` of its load, or of its task of late, if that has been slow."""
    if running is None:
        since_s, usual_s, factor = model.active_at_s, model.costs.expected_load_s, SLOW_LOAD_FACTOR
    else:
        since_s, usual_s, factor = running.on_pace_at_s, _usual_s(model, running), SLOW_WORK_FACTOR
    if now_s - since_s <= max(factor * usual_s, SHORTEST_SLOWDOWN_S):
        return None
    return {"took_s": now_s - since_s, "usual_s": usual_s}


def note_pace(model: Model, running: TaskState, now_s: float) -> bool:
    """After a report. Whether the task has kept its model's usual pace since it last did."""
    then, now = running.on_pace_usage, running.usage
    if _tokens(now) == _tokens(then):
        return False
    if now_s - running.on_pace_at_s > SLOW_WORK_FACTOR * _done_s(model, running):
        return False
    running.on_pace_at_s, running.on_pace_usage = now_s, now
    return True


def _usual_s(model: Model, running: TaskState) -> float:
    """An engine that cannot pause has no steps either, so it may be silent until it is done."""
    if not (_tokens(running.usage) or model.facts.can_pause):
        return model.costs.run_s(running.task)
    return _done_s(model, running) + model.costs.compute_s(STEP_TOKENS, 1)


def _done_s(model: Model, running: TaskState) -> float:
    """The usual time for what it has computed since it last kept its pace."""
    then, now = running.on_pace_usage, running.usage
    prompt_tokens = now.evaluated_tokens - then.evaluated_tokens
    if now.output_tokens and not (now.prompt_tokens or then.output_tokens):
        prompt_tokens = running.task.prompt_tokens  # it was computed, but not reported
    return model.costs.compute_s(prompt_tokens, now.output_tokens - then.output_tokens)


def _tokens(usage: Usage) -> int:
    return usage.evaluated_tokens + usage.output_tokens
