"""What a job's wait was spent on, worked out from the events of the time that it was open."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from scheduler.aliases import Json
from scheduler.core.actions import Reason

# Each event that occupies a model, and those that free it again.
ENDED_BY = {
    "start": ("finished", "pause"),
    "load": ("loaded",),
    "unload": ("unloaded",),
}
KINDS = (*ENDED_BY, *(kind for kinds in ENDED_BY.values() for kind in kinds), "wait", "began")
CAUSES = {"start": "other_jobs", "load": "load", "unload": "unload"}
# For these, other events say more: which job, or which model.
VAGUE_REASONS = (Reason.SEAT_BUSY, Reason.SWITCHING, Reason.MODEL_BUSY, Reason.PAUSED)

Cause = tuple[str, Json]  # its name, and the event that tells of it
NOT_QUEUED: Cause = "not_queued", {}


@dataclass
class Spent:
    """All of a job's wait that had one cause."""

    cause: str
    model: str
    why: Json  # of the first event with this cause
    seconds: float = 0
    jobs: set[str] = field(default_factory=set)

    def as_json(self) -> Json:
        named = {"cause": self.cause, "model": self.model, "seconds": self.seconds}
        return named | {"jobs": len(self.jobs), "first": self.why}


class Replay:
    """Follows the seat and one job, event by event."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._occupied: dict[str, Json] = {}  # by model
        # Only the first task of a lane is told why it waits, and that holds for those behind it.
        self._lane_waits: dict[tuple[str, str], Json] = {}
        self._lanes: dict[int, tuple[str, str]] = {}  # of the job's open tasks
        self._without_tasks = NOT_QUEUED

    def take(self, event: Json) -> None:
        kind, model = event["kind"], event["model"]
        if kind == "began":
            self._occupied, self._lane_waits, self._lanes = {}, {}, {}
        elif kind == "wait" and "task" in event:
            self._lane_waits[model, event["priority"]] = event
        elif kind in ENDED_BY:
            if event["reason"] != Reason.BESIDE:  # whatever had the seat may have failed unseen
                self._occupied.pop(self._seated().get("model", ""), None)
            self._occupied[model] = event
        elif (begun := self._occupied.get(model)) and _ends(event, begun):
            del self._occupied[model]
        if event["job"] == self._job:
            self._take_own(event)

    def cause(self) -> Cause | None:
        """What the job waits for now. None while it computes."""
        if any(event["job"] == self._job for event in self._occupied.values()):
            return None
        if not self._lanes:
            return self._without_tasks
        lane = next(iter(self._lanes.values()))
        told = self._lane_waits.get(lane)
        if told and told["reason"] not in VAGUE_REASONS:
            return "reason", told
        if blocker := self._occupied.get(lane[0]) or self._seated():
            return CAUSES[blocker["kind"]], blocker
        return ("reason", told) if told else None

    def _seated(self) -> Json:
        return next((one for one in self._occupied.values() if one["reason"] != Reason.BESIDE), {})

    def _take_own(self, event: Json) -> None:
        match event["kind"]:
            case "arrived":
                self._lanes[event["task"]] = event["model"], event["priority"]
            case "finished" | "fail" | "stop":
                self._lanes.pop(event["task"], None)
            case "wait" if "task" not in event:
                self._lanes, self._without_tasks = {}, ("reason", event)
            case "ended":
                self._lanes, self._without_tasks = {}, ("next_try", event)


def _ends(event: Json, begun: Json) -> bool:
    return event["kind"] in ENDED_BY[begun["kind"]] and event.get("task") == begun.get("task")


def waits(
    job: str, before: Iterable[Json], meanwhile: Iterable[Json], since_s: float
) -> list[Json]:
    """In the order in which the causes first came."""
    replay = Replay(job)
    spent: dict[tuple[str, str, str], Spent] = {}
    for event in before:
        replay.take(event)
    for event in meanwhile:
        if found := ("daemon_down", {}) if event["kind"] == "began" else replay.cause():
            cause, why = found
            model = why.get("model", "")
            reason = why["reason"] if cause in ("reason", "next_try") else ""
            one = spent.setdefault((cause, model, reason), Spent(cause, model, why))
            one.seconds += max(0, event["at_s"] - since_s)  # the wall clock may have been set back
            if cause == "other_jobs":
                one.jobs.add(why["job"])
        replay.take(event)
        since_s = event["at_s"]
    return [one.as_json() for one in spent.values()]
