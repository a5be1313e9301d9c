"""Checks each model and its engine, and asks the core whether they fit."""

import asyncio
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scheduler.core import events
from scheduler.core.costs import Costs
from scheduler.core.seat import Seat
from scheduler.daemon.dispatcher import described
from scheduler.daemon.refusals import refusal
from scheduler.engines.fleet import Fleet
from scheduler.engines.llamacpp.worker.download import downloaded
from scheduler.engines.protocol import Engine
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Sample
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor
from scheduler.settings import Settings
from scheduler.setup.findings import Finding, Level
from scheduler.units import size

REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python==0.3.38"


async def check_models(settings: Settings, fit_together: bool | None) -> list[Finding]:
    """A running daemon knows better whether the pair fits, as it has measured them."""
    sensor, seat, findings = Sensor(), Seat(settings.policy()), []
    try:
        sample = sensor.sample({}, 0)
    except SENSOR_ERRORS as error:
        sample, problem = None, f"The sensor fails ({error!r}), so one model is kept at a time."
        findings.append(Finding(Level.FAULT, "memory", f"{problem} Please report this."))
    seat.handle(events.Sampled(sample), 0)
    with tempfile.TemporaryDirectory() as scratch:
        fleet = Fleet(settings.model_copy(update={"state_dir": Path(scratch)}), sensor)
        try:
            checks = (_model(name, engine, seat, sample) for name, engine in fleet.by_model.items())
            each = await asyncio.gather(*checks)
            if fleet.ollama:
                await fleet.ollama.tags()
                ollama = fleet.ollama.status()
                found = f"Version {ollama['version']} answers at {ollama['url']}."
                level = Level.FAULT if ollama["error"] else Level.OK
                findings.append(Finding(level, "ollama", ollama["error"] or found))
        finally:
            await fleet.close()
    return [
        *findings,
        *(finding for own in each for finding in own),
        *_pair(settings, seat, fit_together),
    ]


async def _model(name: str, engine: Engine, seat: Seat, sample: Sample | None) -> list[Finding]:
    source = engine.settings.source
    if source.startswith("hf:") and not downloaded(source):
        return [Finding(Level.NOTE, name, f"Not downloaded yet: the daemon fetches {source}.")]
    try:
        weights = await engine.prepare()
    except HotseatError as error:
        if error.fault is Fault.ENGINE_AWAY:
            return [Finding(Level.NOTE, name, "Not checked, as Ollama does not answer.")]
        return [Finding(Level.FAULT, name, error.message)]
    seat.handle(described(name, engine, weights, Costs()), 0)
    model = seat.models[name]
    if why := seat.residency.never_fits(model, 0):
        fit = Finding(Level.FAULT, name, refusal(name, why).message)
    else:
        needs = f"about {size(model.needed_bytes(0))} in {engine.settings.engine}"
        fit = Finding(Level.OK, name, f"It fits this machine, with {needs}.")
    return [fit, _offload(name, engine, sample)]


def _offload(name: str, engine: Engine, sample: Sample | None) -> Finding:
    device = engine.status()["device"]
    has_metal = bool(sample and sample.levels.gpu_limit_bytes)
    if device is None:
        return Finding(Level.NOTE, name, "Ollama shows its GPU offload only while it is loaded.")
    if device == "gpu":
        return Finding(Level.OK, name, "It runs on the GPU.")
    if not has_metal and not shutil.which("nvidia-smi"):
        return Finding(Level.OK, name, "It runs on the CPU; no Apple or NVIDIA GPU was found.")
    if engine.settings.engine == "ollama":
        mend = "Lower its `context`, or see Ollama's log."
    elif has_metal and platform.machine() != "arm64":
        mend = "This Python runs under Rosetta. Install hotseat with an arm64 Python."
    else:
        mend = f"Run: CMAKE_ARGS=-DGGML_{'METAL' if has_metal else 'CUDA'}=on {REBUILD}"
    return Finding(Level.FAULT, name, f"There is a GPU, but it runs on the {device}. {mend}")


def _pair(settings: Settings, seat: Seat, fits: bool | None) -> Iterator[Finding]:
    if fits is None:
        fits = seat.residency.fit_together(settings.generator, settings.judge, 0)
    if fits is not None:
        how = "can stay resident, as they fit" if fits else "take turns, as they do not fit"
        if settings.memory.residency == "one":
            how = 'take turns, as `residency` is "one"'
        yield Finding(Level.OK, "fit", f"The generator and the judge {how}.")
