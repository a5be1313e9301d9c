"""The real daemon with fake workers. A `memory.json` beside the settings replaces the sensor."""

import json
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

from scheduler.api.server import serve
from scheduler.engines.llamacpp import engine
from scheduler.memory.sample import KernelLevel, Levels, Paging
from scheduler.memory.sensor import Sensor, system_reader
from scheduler.settings import load_settings

WORKER = (sys.executable, "-P", str(Path(__file__).with_name("fake_worker.py")))


class ScriptedReader:
    def __init__(self, script):
        self.script, self.totals, self.read_at_s = script, Counter(), time.monotonic()
        self.footprint = system_reader().footprint

    def read(self):
        levels = json.loads(self.script.read_text())
        levels["kernel_level"] = KernelLevel(levels.get("kernel_level", "normal"))
        now_s = time.monotonic()
        for name, per_s in levels.pop("per_s", {}).items():
            self.totals[name] += per_s * (now_s - self.read_at_s)
        self.read_at_s = now_s
        return Levels(**levels), Paging(**self.totals)


if __name__ == "__main__":
    config = Path(sys.argv[-1])
    script = config.with_name("memory.json")
    reader = partial(ScriptedReader, script) if script.exists() else system_reader
    engine.WORKER_COMMAND = WORKER
    serve(load_settings(config), partial(Sensor, reader))
