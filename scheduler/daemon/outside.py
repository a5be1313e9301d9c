"""Notices what other programs load and evict in an engine that we share with them."""

import logging
from collections.abc import Collection, Iterator

from scheduler.core import events
from scheduler.core.models import ModelKind, ModelState
from scheduler.core.view import SeatView
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.clock import now_s
from scheduler.daemon.storage.history import History

log = logging.getLogger(__name__)

REMEMBERED_S = 24 * 3600


class OutsideChanges:
    """Compares what is in memory with what the core believes, and reports the difference."""

    def __init__(self, catalog: ModelCatalog, seat: SeatView, history: History) -> None:
        self._catalog, self._seat, self._history = catalog, seat, history
        self._foreign: set[str] = set()
        self._loaded_at_s: dict[str, float] = {}

    def recent_loads(self) -> dict[str, float]:
        """Seconds since each model was last loaded by another program."""
        ages = ((name, now_s() - at_s) for name, at_s in self._loaded_at_s.items())
        return {name: age for name, age in ages if age < REMEMBERED_S or name in self._foreign}

    def find(
        self, present: Collection[str], foreign: Collection[str], just_prepared: str | None
    ) -> Iterator[events.Event]:
        """A model that was there before it was prepared is adopted, and nobody is blamed for it."""
        for name, record in self._catalog.records.items():
            is_local = record.facts and record.facts.kind is not ModelKind.REMOTE
            if not record.driver.traits.is_shared or not is_local or self._seat.is_computing(name):
                continue
            if name in present and self._seat.state(name) is ModelState.ABSENT:
                yield self._note(name, ours=True, is_bypass=name != just_prepared)
            elif name not in present and self._seat.state(name) is ModelState.RESIDENT:
                log.info("%s has left Ollama", name)
                self._history.event("lost", model=name)
                yield events.Lost(name)
        new, self._foreign = set(foreign) - self._foreign, set(foreign)
        for name in new:
            yield self._note(name, ours=False, is_bypass=True)

    def _note(self, name: str, *, ours: bool, is_bypass: bool) -> events.LoadedOutside:
        if is_bypass:
            log.warning("another program loaded %s in Ollama without going through hotseat", name)
            self._loaded_at_s[name] = now_s()
        self._history.event("bypassed" if is_bypass else "adopted", model=name, ours=ours)
        return events.LoadedOutside(name, ours)
