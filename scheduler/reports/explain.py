"""One job's history, in plain words."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from scheduler.aliases import Json
from scheduler.reports.reasons import because


def explanation(trail: Json, waiting: Json | None) -> list[str]:
    events: defaultdict[str, list[Json]] = defaultdict(list)
    for event in trail["events"]:
        events[event["kind"]].append(event)
    lines = [*_summary(trail["job"], events, waiting), *_routes(events["routed"])]
    for other in trail["other_work"]:
        lines.append(
            f"It waited for {_count(other['jobs'], 'other job')} on {other['model']}, "
            f"which computed for {other['compute_s']:.2f} s."
        )
    lines += _switches(trail["switches"])
    lines += _work(events)
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _summary(job: str, events: dict[str, list[Json]], waiting: Json | None) -> Iterator[str]:
    if events["ended"]:
        end = events["ended"][-1]
        how = "was answered" if end["reason"] == "done" else f"ended with {end['reason']}"
        total_s = end["queued_s"] + end["load_s"] + end["run_s"]
        yield (
            f"Job {job} ({end['priority']}) {how} after {total_s:.2f} s: {end['queued_s']:.2f} s "
            f"queued, {end['load_s']:.2f} s switching models and {end['run_s']:.2f} s computing."
        )
    elif waiting:
        yield (
            f"Job {job} ({waiting['priority']}) is number {waiting['place']} in the queue and "
            f"should start in {waiting['expected_start_s']:.1f} s: "
            f"{because(waiting['waiting_for'])}."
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


def _switches(switches: list[Json]) -> Iterator[str]:
    for event in switches:
        model = event["model"]
        match event["kind"]:
            case "unload":
                yield f"{model} had to leave because {because(event)}."
            case "loaded":
                yield f"Loading {model} took {event['seconds']:.2f} s."
            case "lost":
                yield f"The worker of {model} died."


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
