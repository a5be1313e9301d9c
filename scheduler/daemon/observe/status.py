"""The daemon's state, as data."""

from dataclasses import asdict

from scheduler.aliases import Json
from scheduler.core import forecast
from scheduler.core.actions import Reason, Why
from scheduler.core.ordering import Claim
from scheduler.core.queue import TaskState
from scheduler.core.seat import Seat
from scheduler.daemon.clock import now_s
from scheduler.daemon.intake import Desk
from scheduler.daemon.judgments.rules import stale_for

MOST_LISTED_JOBS = 1000


def status(desk: Desk) -> Json:
    seat = desk.dispatcher.seat
    waiting = [entry for entry in seat.queue if not entry.warms_only]
    return {
        "resident": [model.name for model in seat.residency.residents],
        "running": _running(seat),
        "queue": _queue(seat),
        "waiting_jobs": len({entry.task.job for entry in waiting}),
        "oldest_wait_s": max((now_s() - entry.arrived_s for entry in waiting), default=0),
        "memory": _memory(desk),
        "loads": desk.dispatcher.loads,
        "generator": desk.settings.generator,
        "judge": desk.settings.judge,
        "fit_together": seat.residency.fit_together(
            desk.settings.generator, desk.settings.judge, now_s()
        ),
        "models": {name: _model(desk, name) for name in desk.engines},
        "ollama": desk.fleet.ollama and desk.fleet.ollama.status() | _bypasses(desk),
        "stale_lessons": [
            name for name, one in desk.lessons.by_name.items() if stale_for(one, desk)
        ],
        "history_error": desk.history.error,
    }


def _bypasses(desk: Desk) -> Json:
    return {
        "strangers": {name: asdict(held) for name, held in desk.fleet.strangers().items()},
        "bypasses": desk.dispatcher.bypasses.recent(),
    }


def _why(why: Why) -> Json:
    return {"reason": why.reason, **why.numbers}


def _task(entry: TaskState) -> Json:
    return {"job": entry.task.job, "model": entry.task.model, "priority": entry.task.priority}


def _running(seat: Seat) -> Json | None:
    if seat.running is None:
        return None
    entry = seat.running.entry
    return _task(entry) | {
        "running_s": now_s() - seat.running.started_s,
        "prompt_tokens": entry.usage.prompt_tokens,
        "output_tokens": entry.usage.output_tokens,
    }


def _queue(seat: Seat) -> list[Json]:
    """One row for each job, at the place of its first task."""
    claims, busy_s = seat.claims(now_s()), 0.0
    if running := seat.running:
        task = running.entry.task
        busy_s = max(0, seat.models[task.model].costs.run_s(task) - (now_s() - running.started_s))
    rows: dict[str, Json] = {}
    for claim, entry, start_s in forecast.expected_starts(claims, busy_s, seat.residency):
        job = entry.task.job
        if job in rows:
            rows[job]["tasks"] += 1
        elif not entry.warms_only and len(rows) < MOST_LISTED_JOBS:
            rows[job] = _task(entry) | {
                "place": len(rows) + 1,
                "tasks": 1,
                "waited_s": now_s() - entry.arrived_s,
                "expected_start_s": max(0, claim.latest_start_s - now_s())
                if claim.held
                else start_s,
                "waiting_for": _why(_waiting_for(seat, claim, entry)),
            }
    return list(rows.values())


def _waiting_for(seat: Seat, claim: Claim, entry: TaskState) -> Why:
    if claim.held:
        return claim.held
    if entry.started:
        return Why(Reason.PAUSED)
    if seat.residency.changing:
        return Why(Reason.SWITCHING)
    return Why(Reason.LINGERING if seat.lingering else Reason.SEAT_BUSY)


def _memory(desk: Desk) -> Json:
    gauge = desk.dispatcher.seat.residency.gauge
    memory = {"pressure": gauge.stage.name.lower(), "sensor_error": desk.dispatcher.sensor_error}
    if (sample := gauge.sample) is None:
        return memory
    return memory | {
        **asdict(sample.levels),
        "room_bytes": sample.room_bytes,
        "reserve_bytes": gauge.reserve_bytes,
        "budget_bytes": desk.settings.memory.budget,
        "swap_in_bytes_per_s": sample.per_s.swap_in_bytes,
        "swap_out_bytes_per_s": sample.per_s.swap_out_bytes,
        "compressed_bytes_per_s": sample.per_s.compressed_bytes,
        "refault_bytes_per_s": sample.per_s.refault_bytes,
        "stall_share": sample.per_s.stall_s,
    }


def _model(desk: Desk, name: str) -> Json:
    engine, error = desk.engines[name], desk.errors.get(name)
    model, weights = desk.dispatcher.seat.models.get(name), desk.weights.get(name)
    footprint, warning = engine.footprint(), desk.dispatcher.warnings.get(name)
    return {
        "state": "failed" if error else model.state if model else "preparing",
        "identity": weights and weights.identity,
        "fingerprint": weights and weights.fingerprint,
        "kind": weights and weights.kind,
        "engine": engine.settings.engine,
        "prompt": engine.settings.prompt,
        "prompt_digest": desk.settings.format_of(engine.settings).digest(),
        "error": error and error.message,
        "last_runaway": warning and _why(warning),
        "footprint": footprint and asdict(footprint),
        "estimate_bytes": model and model.facts.estimate_bytes,
        "needed_bytes": model and model.needed_bytes(now_s()),
        "costs": model and asdict(model.costs),
        **engine.status(),
    }
