"""Recognises a worker that has gone wrong."""

import math
from collections.abc import Iterable, Iterator, Mapping

from scheduler.core.actions import Reason, Why
from scheduler.core.models import Model, ModelState
from scheduler.core.pressure import is_thrashing
from scheduler.core.queue import TaskState
from scheduler.core.tasks import Usage
from scheduler.memory.sample import Sample
from scheduler.units import MIB

GROWTH_SHARE = 0.25
LEAST_GROWTH_BYTES = 64 * MIB
COLLAPSE_FACTOR = 5
SHORTEST_COLLAPSE_S = 2
THRASHING_FOR_S = 2
REREADS = 3


def last_progress(
    models: Mapping[str, Model], computing: Iterable[TaskState]
) -> Iterator[tuple[Model, float]]:
    """For each load and each call. A runaway's progress no longer counts."""
    for model in models.values():
        if model.state is ModelState.LOADING:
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


def why_collapsed(model: Model, usage: Usage) -> Why | None:
    """Several times slower than the model's own record."""
    costs = model.costs
    if costs.prefill_tokens_per_s is None or usage.compute_s < SHORTEST_COLLAPSE_S:
        return None
    if usage.output_tokens and costs.decode_tokens_per_s is None:
        return None
    usual_s = costs.compute_s(usage.evaluated_tokens, usage.output_tokens)
    if usage.compute_s <= COLLAPSE_FACTOR * usual_s:
        return None
    return Why(Reason.COLLAPSED, took_s=usage.compute_s, usual_s=usual_s)


def watch_load(model: Model, sample: Sample, elapsed_s: float, now_s: float) -> Why | None:
    """Follows a load, sample by sample, and says when it thrashes the machine."""
    stay, needed = model.stay, model.needed_bytes(now_s)
    if sample.room_bytes < needed:  # with room to spare, another program is reading files
        stay.refaulted_bytes += sample.per_s.refault_bytes * elapsed_s
    if not is_thrashing(sample):
        stay.thrashing_since_s = None
    elif stay.thrashing_since_s is None:
        stay.thrashing_since_s = now_s
    sustained = (
        stay.thrashing_since_s is not None and now_s - stay.thrashing_since_s >= THRASHING_FOR_S
    )
    # Without swap, thrashing shows as the mapped weights being read again and again.
    if not sustained and stay.refaulted_bytes <= REREADS * needed:
        return None
    return Why(
        Reason.THRASHING,
        swap_in_bytes_per_s=sample.per_s.swap_in_bytes,
        swap_out_bytes_per_s=sample.per_s.swap_out_bytes,
        refaulted_bytes=stay.refaulted_bytes,
    )
