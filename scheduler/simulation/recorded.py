"""A profile and a workload from the daemon's own history."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.core.tasks import Priority
from scheduler.daemon import history
from scheduler.daemon.database import read_only
from scheduler.errors import Fault, HotseatError
from scheduler.settings import Settings
from scheduler.simulation.profile import ModelCosts, Profile
from scheduler.simulation.workloads import Request, Workload


def measured_profile(settings: Settings) -> Profile:
    generator, judge = settings.generator, settings.judge
    if generator is None or judge is None or generator == judge:
        raise _lacking("A measured profile needs a generator and a judge in the settings.")
    with _history(settings) as connection:
        stored = {model: costs for (model, _), costs in history.stored_costs(connection).items()}
    models = {}
    for name in (generator, judge):
        costs = stored.get(name)
        if costs is None or costs.load_s is None or costs.prefill_tokens_per_s is None:
            raise _lacking(f"{name} has not been measured yet. Send it a request first.")
        models[name] = ModelCosts(
            load_s=costs.load_s,
            unload_s=costs.expected_unload_s,
            prefill_tokens_per_s=costs.prefill_tokens_per_s,
            decode_tokens_per_s=costs.decode_tokens_per_s,
        )
    return Profile(
        version=1, description="measured here", generator=generator, judge=judge, models=models
    )


def replay(settings: Settings, profile: Profile, last: int) -> tuple[Workload, float]:
    """The latest tasks of the generator and the judge, and the waiting that they really had."""
    roles = {settings.generator: profile.generator, settings.judge: profile.judge}
    finished: dict[tuple[str, int], dict[str, float]] = {}
    requests: list[Request] = []
    waiting_s = 0.0
    query = "SELECT * FROM events WHERE kind IN ('arrived', 'finished') ORDER BY id DESC"
    with _history(settings) as connection:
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
                if len(requests) == last:
                    break
    if not requests:
        raise _lacking("The history holds no finished work of the generator or the judge.")
    return Workload(requests[::-1]), waiting_s


@contextmanager
def _history(settings: Settings) -> Iterator[sqlite3.Connection]:
    path = settings.state_dir / history.FILE_NAME
    try:
        with read_only(path, len(history.MIGRATIONS)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise _lacking(f"Cannot read {path}: {error}. Has the daemon run yet?") from None


def _lacking(message: str) -> HotseatError:
    return HotseatError(Fault.NOT_FOUND, message)
