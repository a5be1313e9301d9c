"""Days of a made-up agent, written by the daemon's own History on a virtual clock.

The agent is busier than the one that hotseat is made for: it never sleeps, each of an hour's 26
judgments costs a switch and a switch back, each of its 31 texts begins with 54 questions, and
memory is strained for a quarter of the time.
"""

import asyncio
import random
import time
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from scheduler.core import actions
from scheduler.core.actions import Reason, Why
from scheduler.core.costs import Costs
from scheduler.core.pressure import Stage
from scheduler.core.tasks import Priority, Task, Usage
from scheduler.daemon.jobs import new_job_id
from scheduler.daemon.storage import history
from scheduler.memory.sample import Footprint, Levels, Paging, Sample
from scheduler.units import GIB, MIB

JUDGMENTS_PER_HOUR, TEXTS_PER_HOUR, SKILLS = 26, 31, 54
LOAD_S, UNLOAD_S = 7, 0.25
FOOTPRINTS = {"gen": Footprint(8 * GIB, GIB, ""), "judge": Footprint(4 * GIB, GIB // 2, "")}
COSTS = {(name, "file"): Costs(LOAD_S, UNLOAD_S) for name in FOOTPRINTS}
READ = Usage(20, 600, 0.1)
TEXT = Usage(1000, 2400, 5, 200, 13)


def write_past(state_dir, hours, until_s=None):
    state_dir.mkdir(exist_ok=True)
    agent = Agent((until_s or time.time()) - hours * 3600)
    with (
        patch.object(history, "time", SimpleNamespace(time=lambda: agent.now_s)),
        patch.object(history, "now_s", lambda: agent.now_s),
    ):
        asyncio.run(agent.live(history.History(state_dir), hours))


class Agent:
    def __init__(self, now_s):
        self.now_s, self.resident = now_s, None
        self.rng, self.task_ids = random.Random(0), count()

    async def live(self, store, hours):
        self.store = store
        turns = [self.judge] * JUDGMENTS_PER_HOUR + [self.write] * TEXTS_PER_HOUR
        for _ in range(hours):
            hour_s = self.now_s
            for number, turn in enumerate(self.rng.sample(turns, len(turns)), start=1):
                turn()
                self.wait(hour_s + 3600 * number / len(turns) - self.now_s)
                await store.flush(COSTS)
        store.close()

    def wait(self, seconds):
        until_s = self.now_s + seconds
        while self.now_s < until_s:
            strained = self.now_s % (4 * 3600) < 3600
            traffic = self.rng.uniform(4, 30) * MIB * strained
            levels = Levels(16 * GIB, self.rng.randrange(GIB, 2 * GIB), 0, swap_used_bytes=5 * GIB)
            held = {self.resident: FOOTPRINTS[self.resident]} if self.resident else {}
            sample = Sample(levels, Paging(traffic / 3, traffic), held)
            self.store.sample(sample, Stage.NO_SPARE if strained else Stage.CALM)
            self.now_s = min(until_s, self.now_s + 1)

    def judge(self):
        job = self.job()
        self.call(job, "gen", READ)
        self.call(job, "judge", READ)
        self.routed(job, "judge", "judge", Reason.CLOSE_CALL, width=1.0)
        self.ended(job)
        self.switch("gen")

    def write(self):
        job = self.job()
        for _ in range(SKILLS):
            self.call(job, "gen", READ)
        for _ in range(SKILLS):
            self.routed(job, "gen", "generator", Reason.CLEAR)
        self.ended(job)
        self.call(job := self.job(), "gen", TEXT)
        self.ended(job)

    def job(self):
        priority, queued_s = self.rng.choice(list(Priority)), self.rng.expovariate(1)
        return SimpleNamespace(id=new_job_id(), priority=priority, queued_s=queued_s)

    def routed(self, job, model, route, reason, **numbers):
        self.store.event("routed", job.id, model, reason, route=route, degraded=False, **numbers)

    def ended(self, job):
        times = {"queued_s": job.queued_s, "load_s": 0, "run_s": 1}
        self.store.event("ended", job.id, "", "done", priority=job.priority, **times)

    def call(self, job, model, usage):
        task = Task(next(self.task_ids), job.id, model, job.priority, prompt_tokens=620)
        self.store.arrival(task)
        self.switch(model)
        self.store.action(actions.Start(task, Why(Reason.RESIDENT, waited_s=self.rng.random())))
        self.wait(usage.compute_s)
        self.store.finish(task, usage)

    def switch(self, model):
        if self.resident == model:
            return
        if self.resident:
            self.store.action(actions.Unload(self.resident, Why(Reason.NO_ROOM, room_bytes=GIB)))
            self.wait(UNLOAD_S)
            self.store.event("unloaded", model=self.resident, seconds=UNLOAD_S)
        self.resident = model
        self.store.action(actions.Load(model, Why(Reason.FIRST_IN_LINE, waited_s=0.1)))
        self.wait(LOAD_S)
        self.store.event("loaded", model=model, seconds=LOAD_S)
