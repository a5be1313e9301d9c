"""The core's reason codes, in plain words."""

from collections.abc import Mapping
from typing import Any

from scheduler.core.actions import Reason
from scheduler.units import size

WORDS: Mapping[str, str] = {
    Reason.RESIDENT: "its model was resident",
    Reason.FIRST_IN_LINE: "it was first in line",
    Reason.BOUND_REACHED: "it had waited as long as its priority allows",
    Reason.DEADLINE_NEAR: "its deadline was near",
    Reason.URGENT: "urgent work goes between the steps of other work",
    Reason.WANTED: "it was likely to be needed next",
    Reason.SEAT_BUSY: "other work has the seat",
    Reason.SWITCHING: "a model is loading or unloading",
    Reason.LINGERING: "the resident model's next request is expected any moment",
    Reason.PAUSED: "work was paused for something more urgent",
    Reason.ONE_RESIDENT: 'the settings say residency = "one"',
    Reason.NO_SENSOR: "the memory sensor had failed",
    Reason.NO_ROOM: "there was no room",
    Reason.OVER_BUDGET: "memory would have gone over the budget",
    Reason.OVER_GPU_LIMIT: "memory would have gone over Metal's limit",
    Reason.OVER_MACHINE: "the model does not fit this machine",
    Reason.PRESSURE: "memory was under pressure",
    Reason.THRASHING: "loading the model made the machine thrash",
    Reason.BYPASS: "another program had loaded a model in Ollama that left no room for it",
    Reason.DISMISSED: "its caller had done with it",
    Reason.UNLOAD_FAILED: "the model before it would not leave",
    Reason.JUDGE_CANNOT_TAKE: "the read was in doubt, but the judge takes no such question",
    Reason.IDLE: "it had been idle for long",
    Reason.REPLACED: "its file had changed",
    Reason.GROWING: "its footprint kept growing",
    Reason.COLLAPSED: "its speed had collapsed",
    Reason.STALLED: "it had stalled",
    Reason.LOAD_FAILED: "its model failed to load",
    Reason.LOST: "its model's worker died",
    Reason.CANCELLED: "its answer was no longer wanted",
    Reason.DEADLINE: "the deadline left too little time",
    Reason.NAMED: "the request named that model",
    Reason.ONLY_MODEL: "no other model has that role",
    Reason.CLEAR: "the read was clear",
    Reason.CLOSE_CALL: "the generator's read was a close call",
    Reason.LOW_LABEL_MASS: "too little of the generator's probability fell on the labels",
    Reason.NO_JUDGE: "the read was in doubt, but the settings name no judge",
    Reason.JUDGE_FAILED: "the read was in doubt, but the judge gave no usable answer",
    Reason.JUDGE_NO_BETTER: "a lesson found the judge no better at this question",
    Reason.JUDGE_NO_WORSE: "the judge was resident, and a lesson found it no worse",
    Reason.STALE_LESSON: "the read was in doubt, but its lesson was fitted on another judge",
    Reason.CALM: "memory was calm again",
}
NOT_NUMBERS = {"at_s", "kind", "job", "model", "reason", "task", "route", "degraded"}


def because(why: Mapping[str, Any], *, with_numbers: bool = True) -> str:
    """Takes a reason with its numbers beside it, as status and history give them."""
    words = WORDS.get(why["reason"], why["reason"])
    numbers = [_number(name, value) for name, value in why.items() if name not in NOT_NUMBERS]
    return f"{words} ({', '.join(numbers)})" if numbers and with_numbers else words


def _number(name: str, value: float) -> str:
    units = {"_bytes_per_s": f"{size(value)}/s", "_bytes": size(value), "_s": f"{value:.2f} s"}
    suffix = next((suffix for suffix in units if name.endswith(suffix)), "")
    return f"{name.removesuffix(suffix).replace('_', ' ')} {units.get(suffix, f'{value:.2f}')}"
