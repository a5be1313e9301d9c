"""Stands in for llama.cpp's arithmetic, in a real worker process that takes real memory.

A model file is a line of JSON and then padding, which the worker maps and touches. Words in a
prompt steer it: `NAME=0.9` (that model's P for the first label), `NAME.mass=0.2`, `steps=50`,
`leak=100` (MiB), `die` and `hang`.
"""

import json
import math
import mmap
import os
import re
import signal
import time
from pathlib import Path

from scheduler.core.tasks import Usage
from scheduler.engines.child.channel import Channel
from scheduler.engines.llamacpp import messages
from scheduler.engines.llamacpp.messages import NO_CALL
from scheduler.engines.work import Call, Done, Read, Reading, Step, Suspended
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB

RUNTIME_BYTES = 20 * MIB


def header(path):
    with Path(path).open("rb") as file:
        return json.loads(file.readline())


def take(mib):
    return bytearray(b"x") * (mib * MIB)


class FakeModel:
    def __init__(self, path):
        self.facts = header(path)
        self.journal = path.with_name("journal")
        self.note("load")
        with path.open("rb") as file:
            self.weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self.held = [take(self.facts.get("anonymous_mib", 0))]
        for _ in range(self.facts.get("load_passes", 1)):
            self.touch()
        time.sleep(self.facts.get("load_s", 0))

    def note(self, what):
        with self.journal.open("a") as journal:
            print(time.monotonic(), self.facts["name"], what, os.getpid(), file=journal)

    def touch(self):
        self.weights[:: mmap.PAGESIZE]
        cache = self.held[0]
        cache[:: mmap.PAGESIZE] = cache[:: mmap.PAGESIZE]

    def steps(self, call):
        text = " ".join(call.work.prompt.texts())
        words = dict(re.findall(r"([\w.]+)=([\d.]*\d)", text))
        name, count = self.facts["name"], int(words.get("steps", 1))
        self.note("call")
        self.held.append(take(int(words.get("leak", 0))))
        if re.search(r"\bdie\b", text):
            os.kill(os.getpid(), signal.SIGKILL)
        if re.search(r"\bhang\b", text):
            time.sleep(3600)
        is_read, spent_s = isinstance(call.work, Read), 0
        for done in range(1, count + 1):
            began_s = time.monotonic()
            self.note("begin")
            self.touch()
            time.sleep(self.facts.get("step_s", 0.01))
            self.note("end")
            spent_s += time.monotonic() - began_s
            usage = Usage(max(8, len(text) // 4) * done // count, 0, spent_s)
            yield Step(usage, "" if is_read else f"{done} ")
        if not is_read:
            yield Done("stop")
            return
        first, mass = float(words.get(name, 0.95)), float(words.get(f"{name}.mass", 0.99))
        others = len(call.work.labels) - 1
        shares = [first, *[(1 - first) / (others or 1)] * others]
        yield Done(Reading(tuple(math.log(share * mass) for share in shares)))


def serve(channel, model):
    active, paused, cancelled = None, {}, HotseatError(Fault.CANCELLED, "Cancelled.")
    while True:
        match channel.receive(0 if active else None):
            case Call() as call:
                active = call.id, model.steps(call)
            case messages.PauseCall(call_id) if active and active[0] == call_id:
                paused[call_id], active = active, None
                channel.send(call_id, Suspended())
            case messages.ResumeCall(call_id):
                active = paused.pop(call_id)
            case messages.StopCall(call_id) if paused.pop(call_id, None):
                channel.send(call_id, cancelled)
            case messages.StopCall(call_id) if active and active[0] == call_id:
                active = None
                channel.send(call_id, cancelled)
            case None:
                channel.send(active[0], report := next(active[1]))
                active = None if isinstance(report, Done) else active


def main():
    channel = Channel()
    command = channel.receive(None)
    if isinstance(command, messages.Inspect):
        path = Path(command.source)
        if not path.exists():
            channel.send(NO_CALL, HotseatError(Fault.BAD_MODEL_FILE, f"there is no file {path}"))
        else:
            other_bytes = header(path).get("anonymous_mib", 0) * MIB + RUNTIME_BYTES
            facts = path, path.stat().st_size, 0, other_bytes, "", str(header(path)), "fake"
            channel.send(NO_CALL, messages.Inspected(*facts))
        channel.receive(None)
    model = FakeModel(command.path)
    channel.send(NO_CALL, messages.Opened(True, 0))
    serve(channel, model)


if __name__ == "__main__":
    main()
