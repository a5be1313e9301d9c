"""The daemon's time: reads like the wall clock, so it can be stored, but never jumps."""

import time

_OFFSET_S = time.time() - time.monotonic()


def now_s() -> float:
    return time.monotonic() + _OFFSET_S
