"""Drives one real llama.cpp engine, with its real worker, from a plain test."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from scheduler.core.tasks import Usage
from scheduler.engines.engine_set import EngineSet
from scheduler.engines.work import Call, Done, Generate, Message, Prompt, Sampling, Segment, Step
from scheduler.judging.questions import YesNoQuestion
from scheduler.judging.ready_formats import FORMATS
from scheduler.judging.templates import JudgedState
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings

ids = count(1)


def read(state, instructions="Is this about a bridge?"):
    question = YesNoQuestion(instructions=instructions)
    return FORMATS["chat"].read(JudgedState(state), question, question.options())


def chat(user, system=None, max_tokens=8, **sampling):
    messages = [Message("system", (Segment(system, recurs=True),))] if system else []
    prompt = Prompt((*messages, Message("user", (Segment(user),))))
    return Generate(prompt, Sampling(**({"temperature": 0} | sampling)), max_tokens)


@dataclass
class Result:
    outcome: object = None
    usage: Usage = None
    text: str = ""
    odds: tuple = ()

    def take(self, event):
        if isinstance(event, Step):
            self.usage, self.text = event.usage, self.text + event.text
            self.odds += event.odds
        elif isinstance(event, Done):
            self.outcome = event.outcome


class Bench:
    def __init__(self, runner, engines, state_dir):
        self.wait = runner.run
        self.engines, self.engine = engines, engines.drivers[0]
        self.snapshots = state_dir / "snapshots"
        self.losses = []

    @property
    def on_gpu(self):
        return self.engine.status()["device"] == "gpu"

    def reload(self):
        self.wait(self.engine.unload())
        self.wait(self.engine.prepare())
        self.wait(self.engine.load(self.losses.append))

    def run(self, work, job=None, more_follow=False):
        return self.wait(self.collect(work, job, more_follow))

    async def collect(self, work, job=None, more_follow=False):
        result, number = Result(), next(ids)
        async for event in self.engine.run(Call(number, job or f"job{number}", work, more_follow)):
            result.take(event)
        return result

    def files(self):
        return sorted(self.snapshots.glob("v2-*"))


@contextmanager
def bench(state_dir, source, context=1024, load=True, **snapshots):
    model = {"source": str(source), "context": context}
    settings = Settings(state_dir=state_dir, models={"model": model}, snapshots=snapshots)
    with asyncio.Runner() as runner:
        engines = EngineSet(settings, Sensor(), settings.limits.stall)
        try:
            made = Bench(runner, engines, state_dir)
            if load:
                made.reload()
            yield made
        finally:
            runner.run(engines.close())
