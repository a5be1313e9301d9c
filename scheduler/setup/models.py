"""Checks each model and its engine, and asks the core whether they fit."""

import asyncio
import platform
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from scheduler.aliases import Json
from scheduler.core import events
from scheduler.core.costs import Costs
from scheduler.core.seat import Seat
from scheduler.daemon.dispatcher import described
from scheduler.daemon.refusals import refusal
from scheduler.engines.download import downloaded
from scheduler.engines.protocol import Engine
from scheduler.engines.table import Fleet
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint, Sample
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor
from scheduler.settings import Settings
from scheduler.setup.findings import Finding, Level
from scheduler.units import size

REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python==0.3.38"


async def check_models(settings: Settings, status: Json | None) -> list[Finding]:
    """`status` is the daemon's, if one runs."""
    sensor, seat = Sensor(), Seat(settings.policy())
    with tempfile.TemporaryDirectory() as scratch:
        fleet = Fleet(settings.model_copy(update={"state_dir": Path(scratch)}), sensor)
        try:
            found = await asyncio.gather(*(_prepare(name, fleet, seat) for name in fleet.by_model))
            findings = [*await _ollama(fleet), *filter(None, found)]
            findings += _sample(sensor, fleet, seat, status)
            for name in seat.models:
                findings += _fit(name, fleet.by_model[name], seat)
        finally:
            await fleet.close()
    return [*findings, *_pair(settings, seat, status["fit_together"] if status else None)]


async def _prepare(name: str, fleet: Fleet, seat: Seat) -> Finding | None:
    engine = fleet.by_model[name]
    if (source := engine.settings.source).startswith("hf:") and not downloaded(source):
        return Finding(Level.NOTE, name, f"Not downloaded yet: the daemon fetches {source}.")
    try:
        seat.handle(described(name, engine, await engine.prepare(), Costs()), 0)
    except HotseatError as error:
        if error.fault is Fault.ENGINE_AWAY:
            return Finding(Level.NOTE, name, "Not checked, as Ollama does not answer.")
        return Finding(Level.FAULT, name, error.message)
    return None


async def _ollama(fleet: Fleet) -> list[Finding]:
    if fleet.ollama is None:
        return []
    await fleet.ollama.tags()
    if error := (ollama := fleet.ollama.status())["error"]:
        return [Finding(Level.FAULT, "ollama", error)]
    return [Finding(Level.OK, "ollama", f"Version {ollama['version']} answers at {ollama['url']}.")]


def _sample(sensor: Sensor, fleet: Fleet, seat: Seat, status: Json | None) -> Iterator[Finding]:
    """A model that is loaded must not count as someone else's wired memory."""
    held = {name: found for name, one in fleet.by_model.items() if (found := one.footprint())}
    for name, model in status["models"].items() if status else ():
        held |= {name: Footprint(**model["footprint"])} if model["footprint"] else {}
    try:
        sample = replace(sensor.sample(held, 0), strangers=fleet.strangers())
    except SENSOR_ERRORS as error:
        problem = f"The sensor fails ({error!r}), so one model is kept at a time."
        yield Finding(Level.FAULT, "memory", f"{problem} Please report this.")
        return
    seat.handle(events.Sampled(sample), 0)
    for name in held.keys() & seat.models.keys():
        seat.residency.bypassed(events.LoadedOutside(name, ours=True), 0)


def _fit(name: str, engine: Engine, seat: Seat) -> Iterator[Finding]:
    model = seat.models[name]
    if why := seat.residency.never_fits(model, 0):
        yield Finding(Level.FAULT, name, refusal(name, why).message)
    else:
        needs = f"about {size(model.needed_bytes(0))} in {engine.settings.engine}"
        yield Finding(Level.OK, name, f"It fits this machine, with {needs}.")
    yield _offload(name, engine, seat.residency.gauge.sample)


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
