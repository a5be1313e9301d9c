"""The state of the seat, of memory and of each model, as data."""

from dataclasses import asdict

from scheduler.aliases import Json
from scheduler.core.models import ModelState
from scheduler.core.tasks import Task
from scheduler.core.view import RunningTask, SeatView
from scheduler.daemon.catalog import ModelCatalog, ModelRecord
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.settings import Settings

MOST_LISTED_JOBS = 1000


def status(settings: Settings, catalog: ModelCatalog, dispatcher: Dispatcher) -> Json:
    seat, queue = dispatcher.view, dispatcher.view.queue()
    running = seat.running()
    return {
        "resident": seat.residents(),
        "running": running and _running(running),
        "running_beside": list(map(_running, seat.running_beside())),
        "queue": [
            _task(job.first_task)
            | {
                "place": place,
                "tasks": job.tasks,
                "waited_s": job.waited_s,
                "expected_start_s": job.expected_start_s,
                "waiting_for": job.waiting_for.as_json(),
            }
            for place, job in enumerate(queue[:MOST_LISTED_JOBS], start=1)
        ],
        "waiting_jobs": len(queue),
        "oldest_wait_s": max((job.waited_s for job in queue), default=0),
        "memory": {"sensor_error": dispatcher.sensor_error, **_memory(seat)},
        "loads": dispatcher.loads,
        "settings_changed": settings.has_file_changed(),
        "generator": settings.generator,
        "judge": settings.judge,
        "fit_together": seat.generator_and_judge_fit(),
        "models": {name: _model(one, seat, settings) for name, one in catalog.records.items()},
    }


def _task(task: Task) -> Json:
    return {"job": task.job, "model": task.model, "priority": task.priority}


def _running(running: RunningTask) -> Json:
    return _task(running.task) | {
        "running_s": now_s() - running.running_since_s,
        "prompt_tokens": running.usage.prompt_tokens,
        "output_tokens": running.usage.output_tokens,
    }


def _memory(seat: SeatView) -> Json:
    memory = seat.memory()
    if (sample := memory.sample) is None:
        return {"pressure": memory.stage.name.lower()}
    return {
        "pressure": memory.stage.name.lower(),
        **asdict(sample.levels),
        "room_bytes": sample.room_bytes,
        "reserve_bytes": memory.reserve_bytes,
        "budget_bytes": seat.policy.budget_bytes,
        "swap_in_bytes_per_s": sample.per_s.swap_in_bytes,
        **sample.rates(),
    }


def _model(record: ModelRecord, seat: SeatView, settings: Settings) -> Json:
    driver, facts = record.driver, record.facts
    # The process of an absent model's twin is not its own.
    footprint = None if seat.state(record.name) is ModelState.ABSENT else driver.footprint()
    model = facts and seat.model(record.name)
    return {
        "state": "failed" if record.error else model.state if model else "preparing",
        "identity": facts and facts.identity,
        "fingerprint": facts and facts.fingerprint,
        "kind": facts and facts.kind,
        "engine": driver.settings.engine,
        "prompt": driver.settings.prompt,
        "prompt_digest": settings.format_of(driver.settings).digest(),
        "error": record.error and record.error.message,
        "last_runaway": record.last_runaway and record.last_runaway.as_json(),
        "footprint": footprint and asdict(footprint),
        "estimate_bytes": facts and facts.expected_bytes,
        "needed_bytes": model and model.needed_bytes,
        "costs": model and asdict(model.costs),
        **driver.status(),
    }
