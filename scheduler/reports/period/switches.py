"""Loads and stays, pieced together from the history's changes of residency."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from scheduler.daemon.storage.summaries import LONGEST_SAMPLE_GAP_S
from scheduler.reports.period.records import Change, Records

# A load that makes room for itself begins as soon as the unload is over.
SAME_SWITCH_WITHIN_S = 0.5


class PastLoad(NamedTuple):
    """A load that replaced another model is a switch."""

    at_s: float
    model: str
    reason: str
    load_s: float
    replaced: str | None
    replaced_because: str | None
    unload_s: float
    last_left_because: str | None


class PastStay(NamedTuple):
    model: str
    from_s: float
    until_s: float


def loads(changes: list[Change]) -> Iterator[PastLoad]:
    left_because: dict[str, str] = {}
    begun: dict[str, tuple[Change, Change | None]] = {}
    gone: Change | None = None
    for change in changes:
        model = change.model
        if change.kind == "unload":
            left_because[model] = change.reason
        elif change.kind == "lost":
            left_because[model] = "lost"
        elif change.kind == "unloaded":
            gone = change
        elif change.kind == "load":
            if gone and (gone.model == model or change.at_s - gone.at_s > SAME_SWITCH_WITHIN_S):
                gone = None
            begun[model], gone = (change, gone), None
        elif change.kind == "loaded" and model in begun:
            start, old = begun.pop(model)
            yield PastLoad(
                start.at_s,
                model,
                start.reason,
                load_s=change.seconds,
                replaced=old.model if old else None,
                replaced_because=left_because.get(old.model) if old else None,
                unload_s=old.seconds if old else 0,
                last_left_because=left_because.pop(model, None),
            )


def stays(records: Records) -> Iterator[PastStay]:
    """No event ends a stay when the daemon stops, so it ends where it was last seen."""
    seen_s: defaultdict[str, list[float]] = defaultdict(list)
    for at_s, model in sorted(
        {(t.at_s, t.model) for t in records.of("held") + records.of("finished")}
    ):
        seen_s[model].append(at_s)

    def cut_short(model: str, from_s: float, before_s: float) -> Iterator[PastStay]:
        if place := bisect_left(seen_s[model], before_s - before_s % records.slot_s):
            yield PastStay(model, from_s, max(from_s, seen_s[model][place - 1] + records.slot_s))

    # A model that was there before the period began has no load in it.
    came_s = {model: max(times_s[0], records.since_s) for model, times_s in seen_s.items()}
    for change in records.changes:
        if (from_s := came_s.pop(change.model, None)) is not None:
            if change.kind in ("unload", "unloaded", "lost", "handed_over"):
                yield PastStay(change.model, min(from_s, change.at_s), change.at_s)
            elif change.kind != "loaded":
                yield from cut_short(change.model, from_s, change.at_s)
        if change.kind in ("loaded", "adopted", "bypassed"):
            came_s[change.model] = change.at_s
    for model, from_s in came_s.items():
        for stay in cut_short(model, from_s, records.until_s + records.slot_s):
            goes_on = records.until_s - stay.until_s < LONGEST_SAMPLE_GAP_S
            yield stay._replace(until_s=records.until_s) if goes_on else stay
