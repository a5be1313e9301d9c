"""One job's history, in plain words."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from scheduler.aliases import Json
from scheduler.reports.reasons import because

SHORTEST_WAIT_TOLD_S = 0.01


def explanation(trail: Json, waiting: Json | None) -> list[str]:
    events: defaultdict[str, list[Json]] = defaultdict(list)
    for event in trail["events"]:
        events[event["kind"]].append(event)
    lines = [*_summary(trail["job"], events, waiting), *_routes(events["routed"])]
    lines += _waits(trail["waits"], events["arrived"])
    lines += _departures(trail["switches"])
    lines += _work(events)
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _summary(job: str, events: dict[str, list[Json]], waiting: Json | None) -> Iterator[str]:
    end = events["ended"][-1] if events["ended"] else None
    # A lasting job ends once for each try.
    if end and not any(event["at_s"] > end["at_s"] for event in events["arrived"]):
        how = "was answered" if end["reason"] == "done" else f"ended with {end['reason']}"
        total_s = end["queued_s"] + end["load_s"] + end["run_s"]
        how += f" at try {tries}, which took" if (tries := len(events["ended"])) > 1 else " after"
        yield (
            f"Job {job} ({end['priority']}) {how} {total_s:.2f} s: {end['queued_s']:.2f} s "
            f"queued, {end['load_s']:.2f} s switching models and {end['run_s']:.2f} s computing."
        )
    elif waiting:
        start_s = round(waiting["expected_start_s"] or 0, 1)
        forecast = f" and should start in {start_s} s" if start_s else ""
        yield (
            f"Job {job} ({waiting['priority']}) is number {waiting['place']} in the queue"
            f"{forecast}: {because(waiting['waiting_for'])}."
        )
    else:
        yield f"Job {job} has not ended."
    if events["arrived"] and (deadline_s := events["arrived"][0]["deadline_s"]) is not None:
        yield f"Its work had to end within {deadline_s:.2f} s."


def _routes(routed: list[Json]) -> Iterator[str]:
    alike: defaultdict[tuple[Any, ...], list[Json]] = defaultdict(list)
    for event in routed:
        alike[event["model"], event["reason"], event["degraded"]].append(event)
    for (model, _, degraded), group in alike.items():
        marked = ", marked degraded," if degraded else ""
        reason = because(group[0], with_numbers=len(group) == 1)
        yield f"{model} answered {_count(len(group), 'question')}{marked} because {reason}."


def _waits(waits: list[Json], arrivals: list[Json]) -> Iterator[str]:
    for wait in waits:
        model, first, took = wait["model"], wait["first"], f"{wait['seconds']:.2f} s"
        if wait["seconds"] < SHORTEST_WAIT_TOLD_S and wait["cause"] != "load":
            continue
        match wait["cause"]:
            case "other_jobs":
                was_there = first["at_s"] <= arrivals[0]["at_s"]
                seated = f" Job {first['job']} was computing when it arrived." if was_there else ""
                jobs = _count(wait["jobs"], "other job")
                yield f"It waited {took} for {jobs} on {model}.{seated}"
            case "load":
                yield f"Loading {model} took {took} of its wait."
            case "unload":
                yield f"Unloading {model} took {took} of its wait."
            case "reason":
                yield f"It waited {took} because {because(first)}."
            case "next_try":
                yield f"It waited {took} to be tried again, after {first['reason']}."
            case "daemon_down":
                yield f"It waited {took} for the daemon to start again."
            case "not_queued":
                yield (
                    f"It waited {took} outside the queue, for its model's file or engine to be "
                    "ready, or for the same question in another job."
                )


def _departures(switches: list[Json]) -> Iterator[str]:
    alike: defaultdict[tuple[str, ...], list[Json]] = defaultdict(list)
    for event in switches:
        alike[event["kind"], event["model"], event["reason"]].append(event)
    for (kind, model, _), group in alike.items():
        times = f" {len(group)} times" if len(group) > 1 else ""
        if kind == "unload":
            reason = because(group[0], with_numbers=len(group) == 1)
            yield f"{model} had to leave{times} because {reason}."
        elif kind == "lost":
            yield f"The worker of {model} died{times}."


def _work(events: dict[str, list[Json]]) -> Iterator[str]:
    for model in dict.fromkeys(event["model"] for event in events["start"]):
        first = next(event for event in events["start"] if event["model"] == model)
        done = [event for event in events["finished"] if event["model"] == model]
        evaluated, reused, written = (
            sum(event[f"{kind}_tokens"] for event in done)
            for kind in ("evaluated", "reused", "output")
        )
        yield (
            f"It started on {model} after {first.get('waited_s', 0):.2f} s, because "
            f"{because(first, with_numbers=False)}. It computed {evaluated} tokens, reused "
            f"{reused} and wrote {written}."
        )
    if events["pause"]:
        yield f"It was paused {_count(len(events['pause']), 'time')} for more urgent work."
    if failed := events["fail"]:
        yield f"{_count(len(failed), 'call')} to {failed[0]['model']} failed: {because(failed[0])}."
