"""The few things worth changing, the weightiest first."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from scheduler.aliases import Json
from scheduler.core.actions import Reason
from scheduler.errors import Fault
from scheduler.reports.reasons import in_words
from scheduler.settings import Settings
from scheduler.units import duration, size

MOST_POINTS = 5
# Guesses at what is worth a reader's attention.
STRAINED_SHARE = 0.01
SWITCHING_SHARE = 0.1
DEGRADED_SHARE = 0.05
FAULT_SHARE = 0.01
OFTEN = 5

FOR_FAULT: dict[str, str] = {
    Fault.DEADLINE: "Allow a longer deadline, or ask fewer questions in a request.",
    Fault.NO_ROOM: "Close other programs, or use a smaller `context`, quantisation or model.",
    Fault.PROMPT_TOO_LONG: "Shorten the prompts, or raise the model's `context`.",
    Fault.UNTRUSTED_READ: "Reword the questions, or check the model's `prompt`.",
}
FOR_DEGRADED: dict[str, str] = {
    Reason.DEADLINE: "Allow a deadline that leaves time for a switch.",
    Reason.NO_JUDGE: "Name a `judge`, or give a threshold for the generator alone.",
    Reason.LOW_LABEL_MASS: FOR_FAULT[Fault.UNTRUSTED_READ],
    Reason.JUDGE_FAILED: "`hotseat status` shows what is wrong with the judge.",
}


def advice(report: Json, settings: Settings) -> list[str]:
    points = chain(
        _strain(report["memory"]),
        _bypasses(report["bypasses"]),
        _faults(report),
        _switching(report, settings),
        _degraded(report["routes"]),
        *(_reloads(name, model) for name, model in report["models"].items()),
    )
    return list(islice(points, MOST_POINTS))


def _strain(memory: Json | None) -> Iterator[str]:
    if not memory or memory["strained_s"] <= STRAINED_SHARE * memory["watched_s"]:
        return
    remedy = FOR_FAULT[Fault.NO_ROOM]
    if memory["together_s"]:
        remedy = 'Models were resident together: raise `memory.reserve`, or set residency = "one".'
    yield (
        f"Memory was strained for {duration(memory['strained_s'])}, with up to "
        f"{size(memory['most_swap_out_bytes_per_s'])}/s going to swap. {remedy}"
    )


def _bypasses(count: int) -> Iterator[str]:
    if count:
        yield (
            f"Other programs loaded models in Ollama without hotseat (loads: {count:,}). Point "
            "them at hotseat's `listen` address, so that they take turns."
        )


def _faults(report: Json) -> Iterator[str]:
    for fault, count in report["faults"].items():
        if fault in FOR_FAULT and count > FAULT_SHARE * report["jobs"]:
            yield f"{count:,} of {report['jobs']:,} jobs ended with {fault}. {FOR_FAULT[fault]}"


def _switching(report: Json, settings: Settings) -> Iterator[str]:
    if report["switches"] < OFTEN:
        return
    if not settings.snapshots.enabled:
        yield "Snapshots are off, so each switch loses its prefixes. Set `snapshots.enabled`."
    busy_s = report["switching_s"] + sum(each["computing_s"] for each in report["models"].values())
    if report["switching_s"] <= SWITCHING_SHARE * busy_s:
        return
    asked: Counter[str] = Counter()
    for row in report["routes"]:
        asked[row["route"]] += row["questions"] * (row["model"] == settings.judge)
    remedy = "Send work that can wait as `background`, so that more of it shares a load."
    if asked["judge"] > asked["named"]:
        remedy = (
            "Most of the judge's questions were reads in doubt. If it answers them no better "
            "than the generator, give a threshold for the generator alone."
        )
    yield (
        f"{report['switches']:,} switches took {duration(report['switching_s'])}, "
        f"{report['switching_s'] / busy_s:.0%} of the busy time. {remedy}"
    )
    peaks = [model["most_footprint_bytes"] for model in report["models"].values()]
    room_bytes = report["memory"]["least_room_bytes"] if report["memory"] else 0
    if settings.memory.residency == "one" and room_bytes > sum(peaks):
        yield (
            f"Room never fell below {size(room_bytes)}, and the models take {size(sum(peaks))} "
            'together. With residency = "auto", both may stay.'
        )


def _degraded(routes: list[Json]) -> Iterator[str]:
    degraded = [row for row in routes if row["degraded"]]
    count, total = (sum(row["questions"] for row in rows) for rows in (degraded, routes))
    if count > DEGRADED_SHARE * total:
        reason = degraded[0]["reason"]
        yield (
            f"{count:,} of {total:,} answers were degraded, most often because "
            f"{in_words(reason)}. {FOR_DEGRADED.get(reason, '')}"
        ).rstrip()


def _reloads(name: str, model: Json) -> Iterator[str]:
    if faults := model["runaways"] + model["loads_after"][Reason.LOST]:
        yield f"{name} ran away or was lost (cases: {faults:,}). The daemon's log has each one."
    if (count := model["loads_after"][Reason.IDLE]) >= OFTEN:
        yield f"{name} was loaded {count:,} times after being idle. Raise its `idle_unload`."
