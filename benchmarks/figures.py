"""hotseat's own figures, on the stand-in models."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from statistics import median

import psutil

from benchmarks import workloads
from benchmarks.command_line import run_figures
from benchmarks.systems import fresh
from benchmarks.workloads import timed
from scheduler.core import events
from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts
from scheduler.core.policy import Policy
from scheduler.core.seat import Seat
from scheduler.core.tasks import Priority, Task
from scheduler.errors import HotseatError
from scheduler.units import MIB
from tests.support.daemons import command, noul
from tests.support.prose import prose


def resident_mb(daemon, with_workers=False):
    process = psutil.Process(daemon.process.pid)
    family = [process, *(process.children() if with_workers else ())]
    return sum(member.memory_info().rss for member in family) / 1e6


def overhead():
    """The daemon's own memory, idle processor time, and what twenty load cycles leave behind."""
    with fresh() as system:
        daemon = system.daemon

        def cycles(count):
            for number in range(count):
                for model in ("generator", "judge"):
                    workloads.judgment(system, model, "cycles", f"{count} {number}")
            time.sleep(2)
            return resident_mb(daemon, with_workers=True)

        before_mb = cycles(1)
        print(f"20 load cycles: {cycles(20) - before_mb:+.1f} MB over the daemon and its workers")
        workloads.many_questions(system, 0)
        print(f"daemon resident: {resident_mb(daemon):.1f} MB")
        process = psutil.Process(daemon.process.pid)
        family = [process, *process.children()]
        used_s = -sum(sum(member.cpu_times()[:2]) for member in family)
        time.sleep(60)
        used_s += sum(sum(member.cpu_times()[:2]) for member in family)
        print(f"idle with a model resident: {used_s / 60:.2%} of a core")


def estimates():
    """The peak is taken with the context nearly full."""
    for context in (4096, 8192):
        with fresh(context=context) as system:
            for name in ("generator", "judge"):
                peaks = []
                for words in (50, int(context * 0.85)):
                    system.judge(name, prose(words, name), ["Is it?"])
                    time.sleep(1)
                    model = system.daemon.client.status()["models"][name]
                    peaks.append(model["needed_bytes"])
                estimate = model["estimate_bytes"]
                errors = (f"{peak / MIB:.0f} MiB ({estimate / peak - 1:+.1%})" for peak in peaks)
                print(f"{name} at {context}: {estimate / MIB:.0f} MiB estimated; peaks", *errors)


def consistency():
    worst = 0
    for seed in range(3):
        state = prose(400, seed)

        def ask(system, questions=1, state=state):
            reply = system.daemon.client.judge(noul(state, "generator", questions))
            return reply["answers"]["q0"]["noul"]

        with fresh() as system:
            cold, warm = ask(system), ask(system)
            system.judge("judge", "A switch.", ["Is it?"])
            others = [warm, ask(system)]
        with fresh() as system:
            others.append(ask(system, 54))
        worst = max(worst, *(abs(other - cold) for other in others))
    print(f"cold against warm, after a switch and among 53 others: at most {worst:.6f}")


def decisions():
    for waiting in (1_000, 10_000, 100_000):
        seat, rng = Seat(Policy(one_resident=True)), random.Random(0)
        for model in "ABC":
            seat.handle(events.Prepared(model, ModelFacts(0, 1800), Costs(1, 0.1, 200, 15)), 0)

        def arrival(number, rng=rng):
            priority = rng.choice(list(Priority))
            return events.Arrived(Task(number, f"{number}", rng.choice("ABC"), priority, 1e9, 100))

        seat.handle(events.Arrived(Task(-100, "", "A")), 0)
        for number in range(waiting):
            seat.handle(arrival(number), 0)
        seat.handle(events.Loaded("A", 1), 0)
        times_s = []
        for number in range(waiting, waiting + 50):
            for event in (arrival(number), events.Finished(seat.tasks.seated.task.id)):
                times_s.append(timed(seat.handle, event, 0.5))
        median_ms, worst_ms = median(times_s) * 1e3, max(times_s) * 1e3
        print(f"{waiting} waiting: median {median_ms:.3f} ms, worst {worst_ms:.3f} ms")


def hook():
    """With the generator resident. The command is timed from its start to its exit."""
    with fresh() as system:
        workloads.one_judgment(system, 0)

        def by_command(request):
            line = ("judge", "--deadline", 2, "--json")
            return json.loads(
                command(system.daemon.config, *line, stdin=json.dumps(request)).stdout
            )

        def by_socket(request):
            options = {"priority": "interactive", "deadline_s": 2, "partial": True}
            with suppress(HotseatError):
                return system.daemon.client.judge(request | {"hotseat": options})
            return {}

        def call(send, candidates, seed):
            asked = (f"Is it relevant that {prose(11, f'{seed} {n}')}" for n in range(candidates))
            questions = {f"{n}": {"type": "noul", "instructions": q} for n, q in enumerate(asked)}
            request = {"model": "generator", "state": prose(40, seed), "questions": questions}
            began_s = time.perf_counter()
            answered = len(send(request).get("answers", ()))
            return time.perf_counter() - began_s, answered

        for case in product((by_socket, by_command), (1, 6, 20), (1, 4, 12)):
            (send, candidates, burst), results = case, []
            name = f"{send.__name__}, {candidates} candidates, burst of {burst}"
            for run in range(3):
                with ThreadPoolExecutor(burst) as pool:
                    seeds = [f"{name} {run} {n}" for n in range(burst)]
                    results += pool.map(partial(call, send, candidates), seeds)
                time.sleep(0.5)
            share = sum(answered for _, answered in results) / (len(results) * candidates)
            print(f"{name}: {share:.0%} answered, slowest {max(results)[0]:.2f} s")


def prediction():
    """Requests at random times, and then the same arrivals on the simulator."""
    for seed in range(3):
        rng = random.Random(seed)
        with fresh() as system, ThreadPoolExecutor(64) as pool:
            for model in ("judge", "generator"):
                workloads.judgment(system, model, seed, "first")
            for number in range(80):
                time.sleep(rng.expovariate(1 / 0.45))
                if (kind := rng.choice(["generator", "judge", "judge", "note"])) == "note":
                    pool.submit(workloads.write, system, workloads.NOTE_WORDS, seed, number)
                else:
                    pool.submit(workloads.judgment, system, kind, seed, number)
            pool.shutdown()
            time.sleep(6)  # the history is written every 5 s
            done = command(system.daemon.config, "simulate", "--workload", "history", "--json")
        result = json.loads(done.stdout)["workloads"]["history"]
        real_s, simulated_s = (
            result["real_waiting_s"],
            result["orders"]["hotseat"]["mean_waiting_s"],
        )
        error = simulated_s / real_s - 1
        print(f"waiting: {real_s:.1f} s real, {simulated_s:.1f} s simulated ({error:+.0%})")


FIGURES = (overhead, estimates, consistency, decisions, hook, prediction)

if __name__ == "__main__":
    run_figures(__doc__, FIGURES)
