"""When to try a model again that lasting jobs cannot use, and when to give up."""

import logging

from scheduler.daemon.clock import now_s
from scheduler.errors import Fault, HotseatError
from scheduler.units import duration

log = logging.getLogger(__name__)

PROBE_EVERY_S = 2
LONGEST_PAUSE_S = 300
# An engine that is switched off says nothing about its models, and may be off for days.
ENGINE_WAIT_S = 7 * 24 * 3600


class ModelHealth:
    """Whether one model serves lasting jobs. While it does not, one job at a time probes it."""

    def __init__(self, model: str, wait_s: float) -> None:
        self._model, self._wait_s = model, wait_s
        self.error: HotseatError | None = None
        self.final_error: HotseatError | None = None  # once the outage has lasted too long
        self._since_s = self._probe_at_s = 0.0
        self._has_tried_load = False

    def load_began(self) -> None:
        self._has_tried_load = True

    def load_worked(self) -> None:
        self._has_tried_load, self._probe_at_s = False, now_s()

    def take_probe(self) -> bool:
        if now_s() < self._probe_at_s:
            return False
        self._probe_at_s = now_s() + PROBE_EVERY_S
        return True

    def failed(self, error: HotseatError) -> None:
        if self.error is None:
            log.warning("lasting jobs for %s wait: %s", self._model, error.fault)
        # The time that its engine was away does not count against a model.
        if self.error is None or (_is_away(self.error) and not _is_away(error)):
            self._since_s = now_s()
        self.error, lasted_s = HotseatError(error.fault, error.message), now_s() - self._since_s
        # A load may evict another model, so those come ever more rarely.
        pause_s = min(lasted_s / 2, LONGEST_PAUSE_S) if self._has_tried_load else 0
        self._probe_at_s = max(self._probe_at_s, now_s() + max(pause_s, PROBE_EVERY_S))
        self._has_tried_load = False
        if lasted_s >= max(self._wait_s, ENGINE_WAIT_S if _is_away(error) else 0):
            self.final_error = HotseatError(
                error.fault,
                f"{error} That lasted for {duration(lasted_s)} (see `limits.wait_for_model`). "
                "Once it is mended, run `hotseat jobs retry`.",
            )

    def reset(self) -> None:
        self.error = self.final_error = None
        self._probe_at_s = now_s()


def _is_away(error: HotseatError) -> bool:
    return error.fault is Fault.ENGINE_AWAY
