"""Notices a computation that has failed. Nothing catches these errors for good, so they end the
worker: Metal stays broken until then, and a bad state must not serve another call.
"""

from __future__ import annotations

import llama_cpp as api
import numpy as np
from numpy.typing import ArrayLike

from scheduler.engines.llamacpp.worker import library

ABANDONED = 2


class ComputeFailed(Exception):
    """llama.cpp has reported an error."""


class NotFinite(Exception):
    """A result holds NaN or an infinity."""


def decode(context: api.llama_context_p, batch: api.llama_batch) -> bool:
    """False if it was abandoned.

    Metal computes after `llama_decode` has returned 0. It tells of a failed command buffer only
    in the log, and only when something waits for the result.
    """
    library.log.clear()
    code = api.llama_decode(context, batch)
    api.llama_synchronize(context)
    if code == ABANDONED:  # which is logged as an error too
        return False
    if (errors := library.logged_errors()) or code:
        reason = " ".join(" ".join(errors).split())[:200] or f"code {code}"
        raise ComputeFailed(f"llama.cpp failed to compute ({reason}).")
    return True


def check_finite(result: ArrayLike) -> None:
    if not np.isfinite(result).all():
        raise NotFinite("The model computed a number that is not finite. Is its file damaged?")
