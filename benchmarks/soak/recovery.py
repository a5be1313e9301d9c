"""Whether service is back to normal, once every fault of a wave has gone.

The clients go on meanwhile. So the probes are `interactive`, which a full queue hardly delays.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from benchmarks.soak.requests import CHAT, URGENT, judgment
from benchmarks.soak.rig import MODELS, NORMAL_WITHIN_S, Rig
from scheduler.errors import Fault
from tests.support.daemons import chat


def seconds_until_normal(rig: Rig, random: Random, faults: str) -> float:
    def watch(why_not_normal: Callable[[], str | None]) -> str | None:
        while (wrong := why_not_normal()) and time.monotonic() - began_s < NORMAL_WITHIN_S:
            time.sleep(0.25)
        return wrong

    began_s = time.monotonic()
    stored = {model: rig.store(judgment(model, random, **URGENT)) for model in MODELS}
    checks = [partial(_why_no_answer, rig, model) for model in MODELS]
    checks += [partial(_why_not_run, rig, model, job) for model, job in stored.items()]
    with ThreadPoolExecutor(len(checks)) as pool:
        found = list(pool.map(watch, checks))
    found.append(watch(partial(_what_status_shows, rig)))  # last: some errors clear at the next use
    if (took_s := time.monotonic() - began_s) > NORMAL_WITHIN_S:
        wrong = "; ".join(filter(None, found)) or "a probe was late"
        rig.violation(f"{NORMAL_WITHIN_S} s after {faults}: {wrong}")
    return took_s


def _why_no_answer(rig: Rig, model: str) -> str | None:
    probe = chat(model=model, max_tokens=1, hotseat=URGENT)
    outcome, text = rig.call("POST", CHAT, probe, NORMAL_WITHIN_S)
    return None if outcome == "done" else f"{model} gives {text or outcome}"


def _why_not_run(rig: Rig, model: str, job: str) -> str | None:
    has_run = (outcome := rig.outcome(job)) in ("done", Fault.UNTRUSTED_READ)
    return None if has_run else f"a lasting job for {model} is {outcome}"


def _what_status_shows(rig: Rig) -> str | None:
    if (status := rig.get("/hotseat/status")) is None:
        return "status does not answer"
    shown = {
        **{name: model["error"] for name, model in status["models"].items()},
        **{name: status[name] for name in ("history_error", "jobs_error")},
        "delayed": [row for row in status["lasting_jobs"] if row["delayed_by"]],
        "ollama": status["ollama"]["error"],
        "sensor": status["memory"]["sensor_error"],
        "hold": status["memory"]["pressure"] == "hold",
    }
    errors = {name: error for name, error in shown.items() if error}
    return f"status shows {errors}" if errors else None
