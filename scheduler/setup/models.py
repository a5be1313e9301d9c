"""Checks each model and its engine, and asks the core whether they fit."""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scheduler.aliases import Json
from scheduler.core import events
from scheduler.core.costs import Costs
from scheduler.core.residency import Residency
from scheduler.daemon.refusals import refusal
from scheduler.engines.download import downloaded
from scheduler.engines.engine_set import EngineSet
from scheduler.engines.protocol import Driver
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint, Sample
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor
from scheduler.settings import Settings
from scheduler.setup.findings import Finding, Level
from scheduler.units import size


async def check_models(settings: Settings, status: Json | None) -> list[Finding]:
    """`status` is the daemon's, if one runs."""
    sensor, residency = Sensor(), Residency(settings.policy())
    with tempfile.TemporaryDirectory() as scratch:
        in_scratch = settings.model_copy(update={"state_dir": Path(scratch)})
        engines = EngineSet(in_scratch, sensor, settings.limits.stall)
        try:
            found = await asyncio.gather(*(_prepare(one, residency) for one in engines.drivers))
            findings = [*await _ollama(engines), *filter(None, found)]
            findings += _sample(sensor, engines, residency, status)
            for driver in (one for one in engines.drivers if one.name in residency.models):
                findings += _fit(driver, residency), _offload(driver, residency.gauge.sample)
                findings += _memory_notes(driver, settings, residency)
        finally:
            await engines.close()
    return [*findings, *_pair(settings, residency, status["fit_together"] if status else None)]


async def _prepare(driver: Driver, residency: Residency) -> Finding | None:
    name = driver.name
    if (source := driver.settings.hub_source) and not downloaded(source):
        return Finding(Level.NOTE, name, f"Not downloaded yet: the daemon fetches {source}.")
    try:
        residency.prepared(events.Prepared(name, await driver.prepare(), Costs()))
    except HotseatError as error:
        if error.fault is Fault.ENGINE_AWAY:
            return Finding(Level.NOTE, name, "Not checked, as Ollama does not answer.")
        return Finding(Level.FAULT, name, error.message)
    warning = driver.status().get("warning")
    return Finding(Level.NOTE, name, warning) if warning else None


async def _ollama(engines: EngineSet) -> list[Finding]:
    if engines.ollama is None:
        return []
    await engines.ollama.tags()
    if error := (ollama := engines.ollama.status())["error"]:
        return [Finding(Level.FAULT, "ollama", error)]
    return [Finding(Level.OK, "ollama", f"Version {ollama['version']} answers at {ollama['url']}.")]


def _sample(
    sensor: Sensor, engines: EngineSet, residency: Residency, status: Json | None
) -> Iterator[Finding]:
    """A model that is loaded must not count as someone else's wired memory."""
    held = {one.name: found for one in engines.drivers if (found := one.footprint())}
    for name, model in status["models"].items() if status else ():
        held |= {name: Footprint(**model["footprint"])} if model["footprint"] else {}
    try:
        sample = sensor.sample(held, 0, engines.foreign_models())
    except SENSOR_ERRORS as error:
        problem = f"The sensor fails ({error!r}), so one model is kept at a time."
        yield Finding(Level.FAULT, "memory", f"{problem} Please report this.")
        return
    residency.gauge.observe(sample, 0, own_load=False)
    for name in held.keys() & residency.models.keys():
        residency.loaded_outside(events.LoadedOutside(name, ours=True), 0)


def _fit(driver: Driver, residency: Residency) -> Finding:
    name, model = driver.name, residency.models[driver.name]
    if why := residency.admission.why_too_large(model):
        return Finding(Level.FAULT, name, refusal(name, why).message)
    needs = f"about {size(model.needed_bytes)} in {driver.settings.engine}"
    return Finding(Level.OK, name, f"It fits this machine, with {needs}.")


def _memory_notes(driver: Driver, settings: Settings, residency: Residency) -> Iterator[Finding]:
    """A prompt cache matters if it outgrows the machine, or is what keeps the two roles apart."""
    name, models, roles = driver.name, residency.models, {settings.generator, settings.judge}
    groups = [{name}]
    if name in roles and settings.memory.residency != "one":
        groups.append(models.keys() & roles)
    cache_bytes = models[name].facts.prompt_cache_bytes
    is_over = residency.admission.why_over_machine
    needs = (sum(models[one].facts.expected_bytes for one in group) for group in groups)
    is_too_large = any(is_over(need + cache_bytes) and not is_over(need) for need in needs)
    return (Finding(Level.NOTE, name, text) for text in driver.memory_advice(is_too_large))


def _pair(settings: Settings, residency: Residency, fits: bool | None) -> Iterator[Finding]:
    if fits is None:
        fits = residency.generator_and_judge_fit()
    if fits is not None:
        how = "can stay resident, as they fit" if fits else "take turns, as they do not fit"
        if settings.memory.residency == "one":
            how = 'take turns, as `residency` is "one"'
        yield Finding(Level.OK, "fit", f"The generator and the judge {how}.")


def _offload(driver: Driver, sample: Sample | None) -> Finding:
    name, device = driver.name, driver.status()["device"]
    has_metal = bool(sample and sample.levels.gpu_limit_bytes)
    if device is None:
        return Finding(Level.NOTE, name, "Ollama shows its GPU offload only while it is loaded.")
    if device == "gpu":
        return Finding(Level.OK, name, "It runs on the GPU.")
    if not has_metal and not shutil.which("nvidia-smi"):
        return Finding(Level.OK, name, "It runs on the CPU; no Apple or NVIDIA GPU was found.")
    mend = driver.gpu_advice(has_metal)
    return Finding(Level.FAULT, name, f"There is a GPU, but it runs on the {device}. {mend}")
