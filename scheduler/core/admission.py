"""Whether a model may load: at all, now, and beside the others."""

from collections.abc import Sequence

from scheduler.core.actions import Reason, Why
from scheduler.core.events import ModelKind
from scheduler.core.models import Model
from scheduler.core.policy import Policy
from scheduler.core.pressure import PressureGauge, Stage

THRASH_LIFETIME_S = 120


def never_fits(model: Model, gauge: PressureGauge, policy: Policy, now_s: float) -> Why | None:
    """A lone model answers to the machine, not to current room: the system makes room for it."""
    return _over_machine(model.least_bytes(now_s), gauge, policy)


def crowded_out(model: Model, gauge: PressureGauge, policy: Policy, now_s: float) -> Why | None:
    """Strangers stay, so only the generator may load where they leave too little."""
    if not (gauge.sample and gauge.sample.strangers) or model.name == policy.generator:
        return None
    needed, strangers = model.least_bytes(now_s), gauge.sample.strangers_bytes
    why = (
        None if is_light(model, gauge, now_s) else _over_machine(needed + strangers, gauge, policy)
    )
    return why and Why(
        Reason.BYPASS,
        needed_bytes=needed,
        strangers_bytes=strangers,
        limit_bytes=why.numbers["limit_bytes"],
    )


def is_light(model: Model, gauge: PressureGauge, now_s: float) -> bool:
    """A small embedder lives in the reserve: a switch for each embedding would cost far more."""
    kind = model.facts.kind
    return kind is ModelKind.REMOTE or (
        kind is ModelKind.EMBEDS and model.needed_bytes(now_s) <= gauge.reserve_bytes / 2
    )


def _over_machine(needed: int, gauge: PressureGauge, policy: Policy) -> Why | None:
    if why := _over_cap(needed, gauge, policy):
        return why
    if gauge.sample is None:
        return None
    total = gauge.sample.levels.total_bytes
    limit = total - gauge.wired_bytes - gauge.reserve_bytes
    if needed <= limit:
        return None
    return Why(
        Reason.OVER_MACHINE,
        needed_bytes=needed,
        limit_bytes=limit,
        total_bytes=total,
        wired_bytes=gauge.wired_bytes,
        reserve_bytes=gauge.reserve_bytes,
    )


def shortage(model: Model, gauge: PressureGauge, now_s: float) -> Why | None:
    """A model that thrashed the machine waits until there is clearly more room than there was."""
    thrashed, sample = model.thrashed, gauge.sample
    if thrashed is None or sample is None or now_s - thrashed.at_s > THRASH_LIFETIME_S:
        return None
    needed = model.needed_bytes(now_s)
    room = sample.room_bytes + sum(held.total_bytes for held in sample.footprints.values())
    room_then = room if thrashed.room_bytes is None else thrashed.room_bytes
    if room >= room_then + gauge.reserve_bytes:
        return None
    return Why(
        Reason.THRASHING,
        needed_bytes=needed,
        room_bytes=room,
        retry_in_s=thrashed.at_s + THRASH_LIFETIME_S - now_s,
    )


def cannot_join(
    model: Model, residents: Sequence[Model], gauge: PressureGauge, policy: Policy, now_s: float
) -> Why | None:
    """Why a resident model must leave before this one loads, if one must."""
    if not residents or model.facts.kind is ModelKind.REMOTE:
        return None
    if policy.one_resident:
        return Why(Reason.ONE_RESIDENT)
    if is_light(model, gauge, now_s) or all(is_light(one, gauge, now_s) for one in residents):
        return _over_cap(sum(one.least_bytes(now_s) for one in (model, *residents)), gauge, policy)
    if gauge.sample is None or not gauge.is_calm:
        return gauge.why()
    needed = model.needed_bytes(now_s)
    peaks = sum(max(other.needed_bytes(now_s), other.held_bytes) for other in residents)
    if why := _over_cap(needed + peaks + gauge.sample.strangers_bytes, gauge, policy):
        return why
    yet_to_take = peaks - sum(other.held_bytes for other in residents)
    room = gauge.sample.room_bytes - yet_to_take
    if needed + gauge.reserve_bytes <= room:
        return None
    return Why(
        Reason.NO_ROOM, needed_bytes=needed, room_bytes=room, reserve_bytes=gauge.reserve_bytes
    )


def cannot_stay_together(
    residents: Sequence[Model],
    gauge: PressureGauge,
    policy: Policy,
    now_s: float,
    strangers: int = 0,
) -> Why | None:
    """Staying needs only half of the reserve that joining did, so that a pair does not flap."""
    if policy.one_resident and len(residents) > 1:  # only by adoption
        return Why(Reason.ONE_RESIDENT)
    if sum(not is_light(model, gauge, now_s) for model in residents) + strangers < 2:
        return None
    if gauge.sample is None or gauge.stage >= Stage.NO_IDLE_MODEL:
        return gauge.why()
    held = sum(model.held_bytes for model in residents) + gauge.sample.strangers_bytes
    if why := _over_cap(held, gauge, policy):
        return why
    room = gauge.sample.room_bytes
    if room >= gauge.reserve_bytes / 2:
        return None
    return Why(Reason.NO_ROOM, room_bytes=room, reserve_bytes=gauge.reserve_bytes)


def _over_cap(needed_bytes: int, gauge: PressureGauge, policy: Policy) -> Why | None:
    caps = {
        Reason.OVER_BUDGET: policy.budget_bytes,
        Reason.OVER_GPU_LIMIT: gauge.sample.levels.gpu_limit_bytes if gauge.sample else None,
    }
    for reason, limit_bytes in caps.items():
        if limit_bytes is not None and needed_bytes > limit_bytes:
            return Why(reason, needed_bytes=needed_bytes, limit_bytes=limit_bytes)
    return None
