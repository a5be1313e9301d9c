"""A profile and a workload from the daemon's own history."""

import sqlite3
from statistics import mean

from scheduler.core.tasks import Priority
from scheduler.daemon.storage import history
from scheduler.daemon.storage.profile import ModelCosts
from scheduler.errors import Fault, HotseatError
from scheduler.settings import Settings
from scheduler.simulation.costs import CostProfile
from scheduler.simulation.workloads import Request, Workload

LATEST = 600  # tasks


def measured_profile(settings: Settings) -> CostProfile:
    generator, judge = settings.generator, settings.judge
    if generator is None or judge is None or generator == judge:
        raise _lacking("A measured profile needs a generator and a judge in the settings.")
    with history.reading(settings.state_dir) as connection:
        models = {name: _mean_costs(connection, name) for name in (generator, judge)}
    return CostProfile(
        version=1, description="measured here", generator=generator, judge=judge, models=models
    )


def _mean_costs(connection: sqlite3.Connection, model: str) -> ModelCosts:
    """Means, since the daemon's own estimates lean on the last few measurements."""

    def latest(kind: str) -> list[dict[str, float]]:
        query = "SELECT * FROM events WHERE kind = ? AND model = ? ORDER BY id DESC LIMIT ?"
        return list(map(history.event_of, connection.execute(query, [kind, model, LATEST])))

    loads, unloads, calls = latest("loaded"), latest("unloaded"), latest("finished")
    prefill_s, decode_s = (
        sum(call[f"{part}_s"] for call in calls) for part in ("prefill", "decode")
    )
    evaluated = sum(call["evaluated_tokens"] for call in calls)
    decoded = sum(max(0, call["output_tokens"] - 1) for call in calls)
    if not loads or not evaluated:
        raise _lacking(f"{model} has not been measured yet. Send it a request first.")
    return ModelCosts(
        load_s=mean(load["seconds"] for load in loads),
        unload_s=mean(unload["seconds"] for unload in unloads) if unloads else 0,
        prefill_tokens_per_s=evaluated / prefill_s,
        decode_tokens_per_s=decoded / decode_s if decoded else None,
    )


def replay(settings: Settings, profile: CostProfile) -> tuple[Workload, float]:
    """The latest tasks of the generator and the judge, and the waiting that they really had."""
    roles = {settings.generator: profile.generator, settings.judge: profile.judge}
    finished: dict[tuple[str, int], dict[str, float]] = {}
    requests: list[Request] = []
    waiting_s = 0.0
    query = "SELECT * FROM events WHERE kind IN ('arrived', 'finished') ORDER BY id DESC"
    with history.reading(settings.state_dir) as connection:
        for event in map(history.event_of, connection.execute(query)):
            key = event["job"], event["task"]
            if event["kind"] == "finished":
                finished[key] = event
            elif (end := finished.pop(key, None)) and event["model"] in roles:
                waiting_s += end["at_s"] - event["at_s"] - end["prefill_s"] - end["decode_s"]
                model = roles[event["model"]]
                tokens = int(end["evaluated_tokens"]), int(end["output_tokens"])
                free_read = model == profile.generator and not end["output_tokens"]
                priority = Priority(event["priority"])
                requests.append(Request(event["at_s"], model, *tokens, priority, free_read))
                if len(requests) == LATEST:
                    break
    if not requests:
        raise _lacking("The history holds no finished work of the generator or the judge.")
    return Workload(requests[::-1]), waiting_s


def _lacking(message: str) -> HotseatError:
    return HotseatError(Fault.NOT_FOUND, message)
