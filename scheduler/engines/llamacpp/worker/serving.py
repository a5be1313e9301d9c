"""A worker's life: it reads one model's header, or loads one model and serves calls to it."""

import os
import sys
from collections.abc import Callable
from functools import partial

from scheduler.engines.child.channel import Channel
from scheduler.engines.child.loop import Loop, WorkerModel
from scheduler.engines.child.messages import NO_CALL, Downloading
from scheduler.engines.llamacpp.messages import Inspect, Inspected, Opened, OpenModel
from scheduler.errors import HotseatError


def serve(
    inspect: Callable[[Inspect, Callable[[Downloading], None]], Inspected],
    open_model: Callable[[OpenModel, Callable[[], bool]], tuple[WorkerModel, Opened]],
) -> None:
    channel = Channel()
    report = partial(channel.send, NO_CALL)
    try:
        match channel.receive(None):
            case Inspect() as command:
                report(inspect(command, report))
            case OpenModel() as command:
                model, opened = open_model(command, channel.has_command)
                report(opened)
                Loop(channel, model).run()
    except HotseatError as error:
        report(error)
    except Exception as error:
        # The daemon passes the last line on. A normal exit would abort on Metal's live buffers.
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    channel.receive(None)
