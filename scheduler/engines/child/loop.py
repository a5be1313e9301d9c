"""A worker's loop: runs one call at a time, and looks for a pause or a stop between its steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from scheduler.engines.child.channel import Channel
from scheduler.engines.work import Call, Done, Generate, Order, Suspended
from scheduler.errors import Fault, HotseatError

IDLE_TIDY_S = 10


class PausableState(Protocol):
    """What a model has computed so far."""

    restores_exactly: bool  # were it saved at this point

    def save(self) -> Any: ...

    def restore(self, saved: Any) -> None: ...

    def hold(self, job: str) -> None:
        """Keeps it for a while, for the next call that starts the same way."""


@dataclass
class Computation:
    call: Call
    steps: Iterator[object]  # each gives a report, or None
    state: PausableState | None = None  # with none, it is never paused
    pause_wanted: bool = False


class WorkerModel(Protocol):
    """A loaded model, as the loop uses it."""

    def begin(self, call: Call) -> Computation: ...

    def tidy(self) -> None:
        """Frees what it has held for long enough."""


class Loop:
    """Obeys the daemon's commands, and otherwise takes the next step of the active call."""

    def __init__(self, channel: Channel, model: WorkerModel) -> None:
        self._channel, self._model = channel, model
        self._active: Computation | None = None
        self._paused: dict[int, tuple[Computation, Any]] = {}

    def run(self) -> None:
        while True:
            active = self._active
            if command := self._channel.receive(0 if active else IDLE_TIDY_S):
                self._obey(command)
            elif active is None:
                self._model.tidy()
            elif active.pause_wanted and active.state and active.state.restores_exactly:
                self._pause(active, active.state)
            else:
                self._step(active)

    def _obey(self, command: object) -> None:
        active = self._active
        match command:
            case Call():
                self._active = self._model.begin(command)
            case Order("pause", call_id) if active and active.call.id == call_id:
                active.pause_wanted = True
            case Order("resume", call_id):
                self._active, saved = self._paused.pop(call_id)
                assert self._active.state
                self._active.state.restore(saved)
            case Order("stop", call_id) if active and active.call.id == call_id:
                self._end(call_id, HotseatError(Fault.CANCELLED, "Cancelled."))
                if active.state and not isinstance(active.call.work, Generate):
                    active.state.hold(active.call.job)  # its client may well try again
            case Order("stop", call_id) if self._paused.pop(call_id, None):
                self._channel.send(call_id, HotseatError(Fault.CANCELLED, "Cancelled."))

    def _pause(self, active: Computation, state: PausableState) -> None:
        self._active, active.pause_wanted = None, False
        self._paused[active.call.id] = active, state.save()
        self._channel.send(active.call.id, Suspended())

    def _step(self, active: Computation) -> None:
        """Any other exception ends the worker: after a failed decode its state is unknown."""
        try:
            report = next(active.steps)
        except HotseatError as error:
            report = error
        if isinstance(report, Done | HotseatError):
            self._end(active.call.id, report)
        elif report:
            self._channel.send(active.call.id, report)

    def _end(self, call_id: int, report: object) -> None:
        self._active = None
        self._channel.send(call_id, report)
