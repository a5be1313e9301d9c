"""Runs one call at a time, and looks for a pause or a stop between its steps."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from scheduler.engines.child.channel import Channel
from scheduler.engines.llamacpp import messages
from scheduler.engines.llamacpp.messages import NO_CALL, Report
from scheduler.engines.llamacpp.worker.calls import LanguageModel
from scheduler.engines.llamacpp.worker.checks import check_once
from scheduler.engines.llamacpp.worker.embedder import Embedder
from scheduler.engines.llamacpp.worker.header import inspect
from scheduler.engines.llamacpp.worker.llama import Llama
from scheduler.engines.llamacpp.worker.sequence import Sequence
from scheduler.engines.llamacpp.worker.weights import DEVICE, Weights
from scheduler.engines.prefixes.choice import Prefixes, Saved
from scheduler.engines.work import Call, Done, Generate, Suspended
from scheduler.errors import Fault, HotseatError

IDLE_TIDY_S = 10


@dataclass
class Active:
    call: Call
    steps: Iterator[Report | None]
    sequence: Sequence | None  # an embedding has none, and so is never paused
    pause_wanted: bool = False


def main() -> None:
    channel = Channel()
    try:
        match channel.receive(None):
            case messages.Inspect() as command:
                report = inspect(command, lambda progress: channel.send(NO_CALL, progress))
                channel.send(NO_CALL, report)
            case messages.OpenModel() as command:
                Loop(channel, command).run()
    except HotseatError as error:
        channel.send(NO_CALL, error)
    channel.receive(None)


class Loop:
    def __init__(self, channel: Channel, command: messages.OpenModel) -> None:
        self._channel = channel
        self._active: Active | None = None
        self._paused: dict[int, tuple[Active, Saved]] = {}
        self._caller: LanguageModel | Embedder
        weights = Weights(command.path)
        if weights.embeds:
            self._caller = Embedder(weights, command.context, command.threads)
            channel.send(NO_CALL, messages.Opened(restores_match=True, check_s=0))
            return
        llama = Llama(weights, command.context, command.threads)
        # A GPU can come or go between the reading of a header and a load.
        identity, checking_s = command.identity + DEVICE, time.monotonic()
        reuse = check_once(llama, command.snapshots.path / f"{identity}.check")
        check_s = time.monotonic() - checking_s
        prefixes = Prefixes(identity, command.snapshots, command.recent)
        self._caller = LanguageModel(llama, Sequence(llama, prefixes, reuse, channel.has_command))
        channel.send(NO_CALL, messages.Opened(reuse.restores_match, check_s))

    def run(self) -> None:
        while True:
            active = self._active
            if command := self._channel.receive(0 if active else IDLE_TIDY_S):
                self._obey(command)
            elif active is None:
                self._caller.tidy()
            elif active.pause_wanted and active.sequence and active.sequence.restores_exactly:
                self._pause(active, active.sequence)
            else:
                self._step(active)

    def _obey(self, command: messages.Command) -> None:
        active = self._active
        match command:
            case Call():
                self._active = Active(command, *self._caller.begin(command))
            case messages.PauseCall(call_id) if active and active.call.id == call_id:
                active.pause_wanted = True
            case messages.ResumeCall(call_id):
                self._active, saved = self._paused.pop(call_id)
                assert self._active.sequence
                self._active.sequence.restore(saved)
            case messages.StopCall(call_id) if active and active.call.id == call_id:
                self._end(call_id, HotseatError(Fault.CANCELLED, "Cancelled."))
                if active.sequence and not isinstance(active.call.work, Generate):
                    active.sequence.hold(active.call.job)  # its client may well try again
            case messages.StopCall(call_id) if self._paused.pop(call_id, None):
                self._channel.send(call_id, HotseatError(Fault.CANCELLED, "Cancelled."))

    def _pause(self, active: Active, sequence: Sequence) -> None:
        self._active, active.pause_wanted = None, False
        self._paused[active.call.id] = active, sequence.save()
        self._channel.send(active.call.id, Suspended())

    def _step(self, active: Active) -> None:
        """Any other exception ends the worker: after a failed decode its state is unknown."""
        try:
            report = next(active.steps)
        except HotseatError as error:
            report = error
        if isinstance(report, Done | HotseatError):
            self._end(active.call.id, report)
        elif report:
            self._channel.send(active.call.id, report)

    def _end(self, call_id: int, report: Report) -> None:
        self._active = None
        self._channel.send(call_id, report)
