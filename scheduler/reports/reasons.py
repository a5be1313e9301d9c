"""The core's reason codes, in plain words."""

from scheduler.aliases import Json
from scheduler.core.actions import Reason
from scheduler.units import size

WORDS = {reason.value: reason.words for reason in Reason}
NOT_NUMBERS = {"at_s", "kind", "job", "model", "reason", "task", "priority", "route", "degraded"}


def in_words(code: str) -> str:
    return WORDS.get(code, code)


def because(why: Json, *, with_numbers: bool = True) -> str:
    """Takes a reason with its numbers beside it, as status and history give them."""
    words = in_words(why["reason"])
    numbers = [_number(name, value) for name, value in why.items() if name not in NOT_NUMBERS]
    return f"{words} ({', '.join(numbers)})" if numbers and with_numbers else words


def _number(name: str, value: float) -> str:
    units = {"_bytes_per_s": f"{size(value)}/s", "_bytes": size(value), "_s": f"{value:.2f} s"}
    suffix = next((suffix for suffix in units if name.endswith(suffix)), "")
    plain = f"{value}" if isinstance(value, int) else f"{value:.2f}"
    return f"{name.removesuffix(suffix).replace('_', ' ')} {units.get(suffix, plain)}"
