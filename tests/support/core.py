"""The core on a virtual clock, with shorthand for scenarios."""

import math
from itertools import count

from scheduler.core import events
from scheduler.core.actions import Unload
from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts, ModelState
from scheduler.core.policy import Policy
from scheduler.core.tasks import Priority, Task
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint, KernelLevel, Levels, Paging, Sample
from scheduler.simulation.machine import Machine
from scheduler.units import GIB, MIB

INTERACTIVE, NORMAL, BACKGROUND = Priority
TOKENS_PER_S = 100
STEP_S = 0.5
SWAPPING = Paging(swap_out_bytes=50 * MIB)
THRASHING = Paging(swap_in_bytes=50 * MIB, swap_out_bytes=50 * MIB)
SHORT_OF_ROOM = 11  # GiB that other programs hold, beside one model


class World(Machine):
    """Models A, B and C. A load takes 2 s and an unload 0.1 s, unless told otherwise."""

    def __init__(
        self, load_s=2, sizes_gib=(4, 4, 4), idle_unload_s=math.inf, step_s=STEP_S, **policy
    ):
        costs = Costs(load_s, 0.1, TOKENS_PER_S, 10)
        super().__init__(
            Policy(**({"one_resident": True} | policy)), dict.fromkeys("ABC", costs), step_s
        )
        for name, size_gib in zip("ABC", sizes_gib, strict=False):
            self.tell(events.Prepared(name, ModelFacts(int(size_gib * GIB), idle_unload_s), costs))
        self.ids, self.stuck, self.foreign_gib = count(), set(), {}
        self.hung = set()
        self.unseen = set()  # models whose footprints are guesses
        self.held_gib = dict(zip("ABC", sizes_gib, strict=False))
        self.others_gib, self.per_s, self.kernel_level = 2, Paging(), KernelLevel.NORMAL

    def add_model(self, name, size_gib, kind, idle_unload_s=math.inf, **facts):
        self._costs[name], self.held_gib[name] = self._costs["A"], size_gib
        facts = ModelFacts(int(size_gib * GIB), idle_unload_s, kind=kind, can_pause=False, **facts)
        self.tell(events.Prepared(name, facts, self._costs[name]))

    def load_outside(self, name):
        """As the daemon tells it: a sample that shows the model, and then the event."""
        if name not in self.seat.models:
            self.foreign_gib[name] = 5
        elif self.seat.residency.holder(name).state is not ModelState.ABSENT:
            return
        self.tell(events.Sampled(self.sample(also=name)))
        self.tell(events.LoadedOutside(name, ours=name in self.seat.models))

    def _carry_out(self, action):
        """The next unload of a model in `stuck` fails. That of one in `hung` never ends."""
        if isinstance(action, Unload) and action.model in self.hung:
            self._lose_work(action.model)
        elif isinstance(action, Unload) and action.model in self.stuck:
            self.stuck.remove(action.model)
            self._lose_work(action.model)
            error = HotseatError(Fault.STALLED, "It is still there.")
            self.at(self.now_s + 1, events.UnloadFailed(action.model, error))
        else:
            super()._carry_out(action)

    def send(self, model, at_s=0, run_s=1, priority=NORMAL, deadline_s=math.inf):
        tokens = int(run_s * TOKENS_PER_S)
        number = next(self.ids)
        task = Task(number, f"job{number}", model, priority, at_s + deadline_s, tokens)
        self.at(at_s, events.Arrived(task))
        return task

    def client(self, model, requests, at_s=0, gap_s=0.01, **task):
        """Sends one request at a time."""
        earlier, mine = self.on_answer, [self.send(model, at_s, **task)]

        def on_answer(answered):
            earlier(answered)
            if answered == mine[-1] and len(mine) < requests:
                mine.append(self.send(model, self.now_s + gap_s, **task))

        self.on_answer = on_answer
        return mine

    def watch_memory(self, until_s):
        """Samples a 16 GiB machine twice a second."""
        for half_seconds in range(int(until_s * 2)):
            self.at(half_seconds / 2, lambda: self.tell(events.Sampled(self.sample())))

    def sample(self, also=None):
        def footprints(sizes_gib):
            return {
                name: Footprint(0, int(gib * GIB), "test", name not in self.unseen)
                for name, gib in sizes_gib.items()
            }

        present = (ModelState.RESIDENT, ModelState.LOADING)
        ours = {
            name: self.held_gib[name]
            for name, model in self.seat.models.items()
            if model.state in present or name == also
        }
        free_gib = 16 - self.others_gib - sum(ours.values()) - sum(self.foreign_gib.values())
        levels = Levels(16 * GIB, max(0, int(free_gib * GIB)), 0, kernel_level=self.kernel_level)
        return Sample(levels, self.per_s, footprints(ours), footprints(self.foreign_gib))

    def change(self, at_s, **facts):
        self.at(at_s, lambda: vars(self).update(facts))

    def all(self, kind):
        return [item for _, item in self.log if isinstance(item, kind)]

    def models_of(self, kind):
        return "".join(getattr(item, "task", item).model for item in self.all(kind))

    def when(self, kind, task=None):
        """The time of the first such entry in the log, for the task if one is given."""
        for at_s, item in self.log:
            task_id = item.task.id if hasattr(item, "task") else getattr(item, "task_id", None)
            if isinstance(item, kind) and (task is None or task_id == task.id):
                return at_s
        return None


def auto(until_s=200, **arguments):
    """A world in which models may be resident together."""
    world = World(one_resident=False, **arguments)
    world.watch_memory(until_s)
    return world


def alternate(world, times=5, start_s=0):
    for turn in range(2 * times):
        world.send("AB"[turn % 2], at_s=start_s + 5 * turn)
