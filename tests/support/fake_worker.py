"""Stands in for llama.cpp's arithmetic, behind the worker's real loop, and takes real memory.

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
from scheduler.engines.child.loop import Computation
from scheduler.engines.llamacpp.messages import Inspected, Opened
from scheduler.engines.llamacpp.model_file import ModelFile
from scheduler.engines.llamacpp.worker.serving import serve
from scheduler.engines.work import Done, Read, Reading, Step
from scheduler.units import MIB

RUNTIME_BYTES = 20 * MIB


def header(path):
    with Path(path).open("rb") as file:
        return json.loads(file.readline())


def take(mib):
    return bytearray(b"x") * (mib * MIB)


class Steering:
    """What the words of a prompt ask of a fake model."""

    def __init__(self, model, work):
        self._model, self._work, self._text = model, work, " ".join(work.prompt.texts())
        self.numbers = dict(re.findall(r"([\w.]+)=([\d.]*\d)", self._text))
        self.steps = int(self.numbers.get("steps", 1))
        self.dies, self.hangs = (re.search(rf"\b{word}\b", self._text) for word in ("die", "hang"))

    def step(self, done, spent_s):
        usage = Usage(max(8, len(self._text) // 4) * done // self.steps, 0, spent_s)
        return Step(usage, "" if isinstance(self._work, Read) else f"{done} ")

    def ending(self):
        if not isinstance(self._work, Read):
            return Done("stop")
        first = float(self.numbers.get(self._model, 0.95))
        mass = float(self.numbers.get(f"{self._model}.mass", 0.99))
        others = len(self._work.labels) - 1
        shares = [first, *[(1 - first) / (others or 1)] * others]
        return Done(Reading(tuple(math.log(share * mass) for share in shares)))


class FakeModel:
    """Its own state as well, of which there is nothing to save."""

    restores_exactly = True
    save = restore = hold = tidy = lambda *_: None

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

    def begin(self, call):
        return Computation(call, self.steps(call), self)

    def steps(self, call):
        steering, spent_s = Steering(self.facts["name"], call.work), 0
        self.note("call")
        self.held.append(take(int(steering.numbers.get("leak", 0))))
        if steering.dies:
            os.kill(os.getpid(), signal.SIGKILL)
        if steering.hangs:
            time.sleep(3600)
        for done in range(1, steering.steps + 1):
            began_s = time.monotonic()
            self.note("begin")
            self.touch()
            time.sleep(self.facts.get("step_s", 0.01))
            self.note("end")
            spent_s += time.monotonic() - began_s
            yield steering.step(done, spent_s)
        yield steering.ending()


def inspect(command, on_progress):
    path = Path(command.source)
    file = ModelFile.read(path)
    other_bytes = header(path).get("anonymous_mib", 0) * MIB + RUNTIME_BYTES
    return Inspected(file, path.stat().st_size, 0, other_bytes, "", "fake")


def open_model(command, is_interrupted):
    with command.file.opening():
        return FakeModel(command.file.path), Opened(True, 0)


if __name__ == "__main__":
    serve(inspect, open_model)
