"""Puts the core's reasons for ending a task into words."""

import math

from scheduler.core.actions import Reason, Why
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB, size

SMALLER = "use a smaller `context`, quantisation or model"


def stopping() -> HotseatError:
    return HotseatError(Fault.SHUTTING_DOWN, "The daemon is stopping.")


def refusal(model: str, why: Why) -> HotseatError:
    numbers = why.numbers
    sizes = {name.removesuffix("_bytes"): size(value) for name, value in numbers.items()}
    match why.reason:
        case Reason.OVER_MACHINE | Reason.OVER_BUDGET | Reason.OVER_GPU_LIMIT:
            short = size(numbers["needed_bytes"] - numbers["limit_bytes"])
            return HotseatError(
                Fault.NO_ROOM,
                f"{model} needs {sizes['needed']}, which is {short} more than "
                f"{_limit(why, sizes)}. If it needs less, give its `footprint` in the settings.",
            )
        case Reason.THRASHING if "retry_in_s" in numbers:
            return HotseatError(
                Fault.NO_ROOM,
                f"Loading {model} made the machine thrash. It needs {sizes['needed']} and a "
                f"reserve of {sizes['reserve']}, and there is room for {sizes['room']}. Close "
                f"other programs, or {SMALLER}. It will be tried again once there is more room, "
                f"or in {math.ceil(numbers['retry_in_s'])} s.",
            )
        case Reason.THRASHING:
            return HotseatError(
                Fault.NO_ROOM,
                f"{model} was stopped because the machine was thrashing: "
                f"{sizes['read_back_bytes_per_s']}/s of memory had to be read back, and work that "
                f"usually takes {numbers['usual_s']:.1f} s had taken {numbers['took_s']:.1f} s. "
                f"Close other programs, or {SMALLER}.",
            )
        case Reason.UNLOAD_FAILED:
            return HotseatError(
                Fault.STALLED,
                f"{model} cannot load, because the model before it had not left memory after "
                f"{numbers['stalled_s']:.0f} s. `hotseat status` shows that model's process.",
            )
        case Reason.BYPASS:
            return HotseatError(
                Fault.NO_ROOM,
                f"{model} needs {sizes['needed']}, and models that another program loaded in "
                f"Ollama hold {sizes['strangers']} of the {sizes['limit']} that there is. "
                "`hotseat status` names them: point that program at hotseat.",
            )
        case Reason.DEADLINE if numbers:
            return HotseatError(
                Fault.DEADLINE,
                f"{model} cannot answer in the {max(0, numbers['left_s']):.2f} s that are left: "
                f"{numbers['ahead_s']:.2f} s of other work comes first, a switch takes "
                f"{numbers['switch_s']:.2f} s and the work itself {numbers['run_s']:.2f} s.",
            )
        case Reason.DEADLINE:
            return HotseatError(Fault.DEADLINE, f"The deadline came before {model} had answered.")
        case Reason.CANCELLED:
            return HotseatError(Fault.CANCELLED, "Cancelled.")
        case Reason.STALLED:
            return HotseatError(
                Fault.STALLED,
                f"{model} was stalled for {numbers['stalled_s']:.0f} s, so its worker was ended. "
                f"The limit is {numbers['limit_s']:.0f} s (`limits.stall` in the settings).",
            )
    return HotseatError(Fault.WORKER_DIED, f"The worker of {model} died. The next job reloads it.")


def _limit(why: Why, sizes: dict[str, str]) -> str:
    if why.reason is Reason.OVER_BUDGET:
        return f"the budget of {sizes['limit']}. Raise `memory.budget`, or {SMALLER}"
    if why.reason is Reason.OVER_GPU_LIMIT:
        enough_mib = int(why.numbers["needed_bytes"] / MIB) + 1
        return (
            f"Metal's limit of {sizes['limit']}. Raise it with "
            f"`sudo sysctl iogpu.wired_limit_mb={enough_mib}`, or {SMALLER}"
        )
    return (
        f"this machine can give it: {sizes['total']} of memory, less {sizes['wired']} wired and "
        f"a reserve of {sizes['reserve']}. Lower `memory.reserve`, or {SMALLER}"
    )
