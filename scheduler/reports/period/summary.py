"""The report, as data."""

from collections import Counter
from typing import Any

from scheduler.aliases import Json
from scheduler.core.tasks import Priority
from scheduler.daemon.storage import summaries
from scheduler.reports.period import switches
from scheduler.reports.period.advice import advice
from scheduler.reports.period.records import Records, Tally
from scheduler.reports.period.timeline import timeline
from scheduler.settings import Settings

VERSION = 1


def summarise(records: Records, settings: Settings) -> Json:
    loads, stays = list(switches.loads(records.changes)), list(switches.stays(records))
    series = timeline(records, stays)
    models = {name: _model(records, name, loads, series) for name in series["models"]}
    switched = [load for load in loads if load.replaced]
    faults: Counter[str] = Counter()
    for end in records.of("ended"):
        faults[end.reason] += end.number
    jobs, _ = faults.total(), faults.pop("done", 0)
    report = {
        "version": VERSION,
        "asked_s": records.until_s - records.asked_since_s,
        "since_s": records.since_s,
        "until_s": records.until_s,
        "reaches_back": records.since_s <= records.asked_since_s,
        "jobs": jobs,
        "faults": dict(faults.most_common()),
        "memory": _memory(records, stays),
        "models": models,
        "switches": len(switched),
        "switching_s": sum(load.unload_s + load.load_s for load in switched),
        "bypasses": sum(tally.number for tally in records.of("bypassed")),
        "waits": _waits(records.of("ended")),
        "routes": _routes(records.of("routed")),
    }
    return report | {
        "estimated_savings": _savings(records, report, settings),
        "advice": advice(report, settings),
        "loads": [load._asdict() for load in loads],
        "timeline": series,
    }


def _memory(records: Records, stays: list[switches.PastStay]) -> Json | None:
    if not (levels := records.levels):
        return None
    peaks = ("total_bytes", "swap_used_bytes", "swap_in_bytes_per_s", "swap_out_bytes_per_s")
    together_s = reached_s = 0.0
    for stay in sorted(stays, key=lambda stay: stay.from_s):
        together_s += max(0, min(reached_s, stay.until_s) - stay.from_s)
        reached_s = max(reached_s, stay.until_s)
    return {
        "watched_s": sum(level.watched_s for level in levels),
        "strained_s": sum(level.strained_s for level in levels),
        "together_s": together_s,
        "least_room_bytes": min(level.room_bytes for level in levels),
        **{f"most_{name}": max(getattr(level, name) for level in levels) for name in peaks},
    }


def _model(records: Records, name: str, loads: list[switches.PastLoad], series: Json) -> Json:
    work = [tally for tally in records.of("finished") if tally.model == name]
    own = [load for load in loads if load.model == name]
    return {
        "resident_s": sum(series["models"][name]["resident_s"]),
        "most_footprint_bytes": max(series["models"][name]["footprint_bytes"]),
        "computing_s": sum(tally.seconds for tally in work),
        "prefill_s": sum(tally.prefill_s for tally in work),
        "evaluated_tokens": sum(tally.evaluated_tokens for tally in work),
        "reused_tokens": sum(tally.reused_tokens for tally in work),
        "loads": len(own),
        "loading_s": sum(load.load_s for load in own),
        "loads_after": Counter(load.last_left_because for load in own if load.last_left_because),
        "runaways": sum(tally.number for tally in records.of("warn") if tally.model == name),
    }


def _waits(ends: list[Tally]) -> Json:
    """A wait is the time queued and the time that a switch took."""
    waits: Json = {}
    for priority in Priority:
        own = sorted((end for end in ends if end.label == priority), key=lambda end: end.band)
        if jobs := sum(end.number for end in own):
            longest_s = max(end.most for end in own)
            waits[priority] = {
                "jobs": jobs,
                "mean_s": sum(end.seconds for end in own) / jobs,
                "median_s": min(longest_s, _wait_at_s(own, jobs * 0.5)),
                "p95_s": min(longest_s, _wait_at_s(own, jobs * 0.95)),
                "longest_s": longest_s,
            }
    return waits


def _wait_at_s(ends: list[Tally], rank: float) -> float:
    for end in ends:
        rank -= end.number
        if rank <= 0:
            break
    return summaries.band_s(end.band)


def _routes(routed: list[Tally]) -> list[Json]:
    counts: Counter[tuple[Any, ...]] = Counter()
    for tally in routed:
        counts[tally.label, tally.model, tally.reason, bool(tally.band)] += tally.number
    names = ("route", "model", "reason", "degraded", "questions")
    return [dict(zip(names, (*key, count), strict=True)) for key, count in counts.most_common()]


def _savings(records: Records, report: Json, settings: Settings) -> Json:
    free = sum(tally.number for tally in records.of("free"))
    round_trip_s = _round_trip_s(records, report, settings)
    models = [model for model in report["models"].values() if model["evaluated_tokens"]]
    return {
        "free_requests": free,
        "round_trip_s": round_trip_s,
        "free_reads_s": None if round_trip_s is None else free * round_trip_s,
        "reused_tokens": sum(model["reused_tokens"] for model in models),
        "reused_prefixes_s": sum(
            model["reused_tokens"] * model["prefill_s"] / model["evaluated_tokens"]
            for model in models
        ),
    }


def _round_trip_s(records: Records, report: Json, settings: Settings) -> float | None:
    """To the judge and back: nothing for a pair that stays together, None if never measured."""
    pair = [records.costs.get(name or "") for name in {settings.generator, settings.judge}]
    times_s = [costs.load_s + (costs.unload_s or 0) for costs in pair if costs and costs.load_s]
    if len(times_s) < 2:
        return None
    together = report["memory"] and report["memory"]["together_s"]
    return 0 if together and not report["switches"] else sum(times_s)
