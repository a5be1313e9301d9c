"""Notices what other programs load and evict in an engine that we share with them."""

import logging
from collections.abc import Collection, Iterator

from scheduler.core import events
from scheduler.core.models import ModelState
from scheduler.core.seat import Seat
from scheduler.daemon.clock import now_s
from scheduler.daemon.storage.history import History
from scheduler.engines.table import Fleet

log = logging.getLogger(__name__)

REMEMBERED_S = 24 * 3600


class Bypasses:
    def __init__(self, seat: Seat, fleet: Fleet, history: History) -> None:
        self._seat, self._fleet, self._history = seat, fleet, history
        self._strangers: set[str] = set()
        self._seen_at_s: dict[str, float] = {}

    def recent(self) -> dict[str, float]:
        """Seconds since each model was last loaded by someone else."""
        ages = ((name, now_s() - at_s) for name, at_s in self._seen_at_s.items())
        return {name: age for name, age in ages if age < REMEMBERED_S or name in self._strangers}

    def find(
        self, present: Collection[str], strangers: Collection[str], adopting: str | None
    ) -> Iterator[events.Event]:
        """`adopting` is a model that the core has only just heard of, and so is no bypass."""
        running = self._seat.running and self._seat.running.entry.task.model
        for name, model in self._seat.models.items():
            is_remote = model.facts.kind is events.ModelKind.REMOTE
            if not self._fleet.by_model[name].traits.is_shared or is_remote or name == running:
                continue
            if name in present and model.state is ModelState.ABSENT:
                yield self._note(name, ours=True, is_news=name != adopting)
            elif name not in present and model.state is ModelState.RESIDENT:
                log.info("%s has left Ollama", name)
                self._history.event("lost", model=name)
                yield events.Lost(name)
        new, self._strangers = set(strangers) - self._strangers, set(strangers)
        for name in new:
            yield self._note(name, ours=False, is_news=True)

    def _note(self, name: str, *, ours: bool, is_news: bool) -> events.LoadedOutside:
        if is_news:
            log.warning("another program loaded %s in Ollama without going through hotseat", name)
            self._seen_at_s[name] = now_s()
        self._history.event("bypassed" if is_news else "adopted", model=name, ours=ours)
        return events.LoadedOutside(name, ours)
