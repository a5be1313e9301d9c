"""A simulated day of the agent on a 16 GB Mac, with the real macOS reader and the real core."""

import math
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import count

from scheduler.core import actions, events, routing
from scheduler.core.actions import Reason
from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts, ModelState
from scheduler.core.policy import Policy
from scheduler.core.pressure import Stage
from scheduler.core.routing import RoutingRule
from scheduler.core.tasks import Task, Usage
from scheduler.engines.ollama.sizing import USUAL_CACHE_BYTES, runner_footprint
from scheduler.memory.macos import MacReader
from scheduler.memory.sensor import Sensor
from scheduler.simulation.machine import Machine
from scheduler.simulation.orders import SimulatedQuestion
from scheduler.simulation.workloads import CLOSE_CALL_SHARE, HOUR_S, Request
from scheduler.units import GIB, MIB
from tests.support.mac_users import agents_hour, browse
from tests.support.xnu import WIRED_FOR_S, Region, Xnu

HARMS = ("failed jobs", "needless unloads", "resident together", "close calls kept from the judge")
TICK_S = 0.5
DAY_S = 24 * HOUR_S
TOKEN_IN_S, TOKEN_OUT_S = 0.0063, 0.067
START_S = 1  # of a model's process
CACHE_BYTES_PER_TOKEN = 24_000
LISTED_BYTES = int(3.3e9)  # what `ollama ps` shows of the generator
IDLE_UNLOAD_S = 1800
REAL_AFTER_S = 3  # without a break. It then counts from its start.
THRASHES_AT_SHARE = 0.5  # of the pager's time, spent on pages that were taken while in use


@dataclass(frozen=True)
class Shape:
    """What a model really takes."""

    file_bytes: float
    read_bytes: float  # of the file
    own_bytes: float
    in_ollama: bool = False


# It is not known how much of the generator's file is ever read, so both ends are tried.
GENERATORS = [
    Shape(9.6e9, 9.6e9, 0.9 * GIB, in_ollama=True),
    Shape(9.6e9, 9.6e9, 0.9 * GIB),
    Shape(9.6e9, 4.4e9, 1.8 * GIB, in_ollama=True),
]
JUDGES = [Shape(size, size, 0.4 * GIB) for size in (1.6e9, 2.7e9, 4.3e9)]


class Process:
    """A model's worker or runner. Metal wires what it uses until 180 s after its last work."""

    def __init__(self, kernel, pid, shape, weights):
        self.pid, self.shape, self.weights = pid, shape, weights
        self.own = kernel.add(Region(shape.own_bytes, ratio=1.2))
        self.prompt_cache = kernel.add(Region(0, ratio=1.1))
        kernel.processes[pid] = [self.own, self.prompt_cache]
        self.began_s = self.used_s = kernel.now_s
        self.is_loaded = False

    def use(self, now_s):
        """Whether all that it needs is in memory."""
        self.used_s = now_s
        for region in (self.weights, self.own):
            region.hot = region.wires = region.size
            region.wired = region.resident
        return all(one.resident >= one.size - MIB for one in (self.weights, self.own))

    def rest(self):
        for region in (self.weights, self.own):
            region.hot = region.wires = region.wired = region.taken = 0


@dataclass
class Work:
    task: Task
    done_s: float = 0
    prefill_s: float = 0
    decode_s: float = 0


class MacDay(Machine):
    """The seed chooses the models, the browser, the agent's posts and the time of the sleep."""

    def __init__(self, seed, hours=24):
        self.rng = rng = random.Random(seed)
        self.kernel = Xnu(rng, stale_share=rng.choice([0, 0.2, 0.8]))
        self.sensor = Sensor(lambda: MacReader(self.kernel))
        self.shapes = {"gen": GENERATORS[seed % 3], "judge": JUDGES[seed // 3 % 3]}
        self.until_s, self.seen = hours * HOUR_S, Counter()
        self.processes, self.work, self.thrashing_since_s = {}, None, None
        self._weights = {
            name: self.kernel.add(Region(shape.read_bytes, is_file=True))
            for name, shape in self.shapes.items()
        }
        # With few close calls the generator stays for hours, and its prompt cache fills.
        self.close_call_share = rng.choice([CLOSE_CALL_SHARE, 0.02])
        self._ids, self._then = count(1), None
        super().__init__(Policy("gen", "judge"), {})
        for name, shape in self.shapes.items():
            self.tell(events.Prepared(name, _facts(shape), Costs()))
        browse(self, self.kernel, rng)
        self.at(rng.uniform(0.1, 0.9) * self.until_s, self.kernel.sleep)
        self.at(60, partial(self._next_call, self._calls()))
        self.at(0, self._tick)

    def live(self):
        self.run(self.until_s)
        return self.seen

    def tell(self, event):
        """Only what a switch or a fault is made of goes into the log."""
        for action in self.seat.handle(event, self.now_s):
            if isinstance(action, actions.ModelAction | actions.Fail):
                self.log.append((self.now_s, action))
            self._carry_out(action)

    @property
    def phase(self):
        if self.work:
            in_prompt = self.work.done_s < self.work.task.prompt_tokens * TOKEN_IN_S
            is_silent = in_prompt and self.shapes[self.work.task.model].in_ollama
            return "silent prefill" if is_silent else "computing"
        return "idle" if all(one.is_loaded for one in self.processes.values()) else "loading"

    def _calls(self):
        while True:
            yield from agents_hour(self.rng)

    def _next_call(self, calls):
        pause_s, tokens_in, tokens_out, is_score = next(calls)
        done = partial(self._next_call, calls)
        then = partial(self._after_read, tokens_in, done) if is_score else done
        self.at(self.now_s + pause_s, partial(self._send, "gen", tokens_in, tokens_out, then))

    def _after_read(self, tokens, done):
        if self.rng.random() >= self.close_call_share:
            return done()
        self.seen["close calls"] += 1
        question = SimulatedQuestion(RoutingRule(), Request(0, "gen", tokens))
        if routing.routes_kept_from_judge({"": question}, self.view):
            self.seen["close calls kept from the judge"] += 1
            return done()
        return self._send("judge", tokens, 1, done)

    def _send(self, model, tokens_in, tokens_out, then):
        self.seen["jobs"] += 1
        self._then, number = then, next(self._ids)
        task = Task(
            number, f"{number}", model, prompt_tokens=tokens_in, decode_tokens=tokens_out - 1
        )
        self.tell(events.Arrived(task))

    def _carry_out(self, action):
        match action:
            case actions.Load(name):
                self.seen["loads"] += 1
                shape, weights = self.shapes[name], self._weights[name]
                self.processes[name] = Process(self.kernel, next(self._ids), shape, weights)
                self.seen["resident together"] += len(self.processes) > 1
            case actions.Unload(name):
                is_for_the_judge = any(one.first_task.model != name for one in self.view.queue())
                self.seen["needless unloads"] += name == "gen" and not is_for_the_judge
                self.work = None
                self.at(self.now_s + 0.3, partial(self._exit, name))
            case actions.Start(task):
                self.work = Work(task)
            case actions.Fail():
                self.seen["failed jobs"] += 1
                self.at(self.now_s + 1, self._then)

    def _exit(self, name):
        process = self.processes.pop(name)
        process.rest()
        # A reload was reported to take as long as reading the whole file, so none of it is kept.
        self.kernel.files.resident += process.weights.resident
        process.weights.resident = 0
        for region in self.kernel.processes.pop(process.pid):
            self.kernel.end(region)
        self._sample()
        self.tell(events.Unloaded(name, 0.3))

    def _tick(self):
        kernel, seen = self.kernel, self.seen
        kernel.tick(TICK_S)
        thrashes = kernel.refault_share >= THRASHES_AT_SHARE
        self.thrashing_since_s = (self.thrashing_since_s or self.now_s) if thrashes else None
        self._sample()
        for name, process in list(self.processes.items()):
            if self.view.state(name) is not ModelState.UNLOADING:
                self._advance(name, process)
        seen["seconds"] += TICK_S
        seen["seconds above NORMAL"] += TICK_S * (kernel.level > 1)
        seen["seconds in hold"] += TICK_S * (self.seat.residency.gauge.stage is Stage.HOLD)
        self.at(self.now_s + TICK_S, self._tick)

    def _sample(self):
        footprints = {name: self._footprint(one) for name, one in self.processes.items()}
        self.tell(events.Sampled(self.sensor.sample(footprints, self.now_s)))

    def _footprint(self, process):
        measure, shape = partial(self.sensor.footprint, process.pid), process.shape
        if shape.in_ollama:
            return runner_footprint(measure, ["llama-server"], int(shape.read_bytes), LISTED_BYTES)
        return measure(int(shape.file_bytes))

    def _advance(self, name, process):
        if not process.is_loaded:
            took_s = self.kernel.now_s - process.began_s
            if process.use(self.now_s) and took_s >= START_S:
                process.is_loaded = True
                self.tell(events.Loaded(name, took_s))
        elif self.work and self.work.task.model == name:
            self._compute(self.work, process)
        elif self.now_s - process.used_s > WIRED_FOR_S:
            process.rest()

    def _compute(self, work, process):
        task, is_ready = work.task, process.use(self.now_s)
        work.done_s += is_ready * TICK_S / self.kernel.slowdown
        evaluated = min(task.prompt_tokens, int(work.done_s / TOKEN_IN_S))
        decoded = math.floor((work.done_s - task.prompt_tokens * TOKEN_IN_S) / TOKEN_OUT_S)
        output, is_done = (
            max(0, min(decoded, task.decode_tokens) + 1),
            decoded >= task.decode_tokens,
        )
        work.prefill_s += TICK_S * (output <= 1)
        work.decode_s += TICK_S * (output > 1)
        usage = Usage(evaluated, 0, work.prefill_s, output, work.decode_s)
        if process.shape.in_ollama and not is_done:  # it gives its counts only at the end
            usage = Usage(output_tokens=output)
        self.tell(events.Progressed(task.id, usage))
        if is_done and self.work is work:
            if process.shape.in_ollama:
                cache = process.prompt_cache
                cache.wanted = (task.prompt_tokens + output) * CACHE_BYTES_PER_TOKEN
                cache.size = min(cache.size + cache.wanted, USUAL_CACHE_BYTES)
            self.work, then = None, self._then
            self.tell(events.Finished(task.id))
            then()


def _facts(shape):
    if not shape.in_ollama:
        return ModelFacts(int(shape.file_bytes + shape.own_bytes), IDLE_UNLOAD_S)
    more = {"can_pause": False, "working_bytes": GIB, "prompt_cache_bytes": USUAL_CACHE_BYTES}
    return ModelFacts(int(1.05 * shape.file_bytes), IDLE_UNLOAD_S, **more)


@dataclass(frozen=True)
class Catch:
    """Seconds from the start of real thrashing."""

    phase: str  # what the model was doing when it began
    held_after_s: float
    acted_after_s: float  # until the model was stopped, or marked to leave


def thrash(seed):
    """At some moment of the first hour, a program begins to use more than the machine has.

    None if the compressor takes all of it, so that the machine does not thrash.
    """
    day = MacDay(seed, hours=2)
    day.close_call_share = CLOSE_CALL_SHARE
    day.run(day.rng.uniform(600, HOUR_S))
    wanted = ("idle", "loading", "computing", "silent prefill")[seed % 4]
    while day.phase != wanted and day.now_s < 1.5 * HOUR_S:
        day.run(day.now_s + TICK_S)
    size = day.rng.uniform(12, 16) * GIB
    day.kernel.add(Region(size, ratio=day.rng.uniform(1.2, 3), hot=size))
    hog_at_s, began_s, held_at_s, phases = day.now_s, None, None, {}
    while day.now_s < hog_at_s + 180:
        day.run(day.now_s + TICK_S)
        phases[day.now_s] = day.phase
        if began_s is None and day.now_s - (day.thrashing_since_s or math.inf) >= REAL_AFTER_S:
            began_s = day.thrashing_since_s
        if held_at_s is None and day.view.memory().stage is Stage.HOLD:
            held_at_s = day.now_s
    if began_s is None:
        return None
    acted_at_s = next(
        (at_s for at_s, one in day.log if _is_for_thrashing(at_s, one, held_at_s)), math.inf
    )
    phase = next(phase for at_s, phase in phases.items() if at_s >= began_s)
    return Catch(phase, (held_at_s or math.inf) - began_s, acted_at_s - began_s)


def _is_for_thrashing(at_s, action, held_at_s):
    """Before the hold, pressure only keeps a model from joining."""
    is_shed = action.why.reason is Reason.PRESSURE and at_s >= (held_at_s or math.inf) - TICK_S
    return is_shed or action.why.reason in (Reason.THRASHING, Reason.COLLAPSED)
