"""Fits a ready profile to this machine and to the Ollama that runs on it."""

import asyncio
import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import chain, count
from pathlib import Path
from typing import Any

import tomlkit

from scheduler.core.policy import AUTO_NAMES
from scheduler.engines.ollama import details
from scheduler.engines.ollama.aliases import is_alias
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.ollama.settings import OllamaSettings
from scheduler.engines.settings import ollama_name
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sensor import Sensor
from scheduler.units import GIB, size

FIRST_PORT = 11435
LARGEST_SHARE_OF_MEMORY = 0.6
# Machines report a little less than what they were sold with.
SIXTEEN_GB_BYTES = 14 * GIB
EIGHT_GB_BYTES = 7 * GIB
# What follows a model's name in a file's: its version, quantisation or shard, and the rest.
FILE_DETAILS = re.compile(r"[-._:](v\d+\.\d+|(ud-)?i?q\d|b?f16|f32|\d{5}-of|gguf$).*", re.DOTALL)


@dataclass(frozen=True)
class FoundOllama:
    url: str
    version: str
    names: frozenset[str]
    generators: dict[str, int]  # each one's size: those that are loaded first, then the newest


@dataclass
class Draft:
    profile: str
    text: str = ""
    notes: list[str] = field(default_factory=list)


def draft(profile: str | None, generator: str | None, judge: str | None, url: str | None) -> Draft:
    total_bytes = Sensor().sample({}, 0).levels.total_bytes
    ollama = asyncio.run(_find_ollama(url))
    result = Draft(profile or _profile_for(total_bytes, bool(ollama and ollama.generators)))
    result.notes.append(f"The machine has {size(total_bytes)}. The profile is {result.profile}.")
    document: Any = tomlkit.parse(
        (files("scheduler") / "profiles" / result.profile / "config.toml").read_text("utf-8")
    )
    own = document["models"][document["generator"]]
    if generator and _is_source(generator):
        _use_file(own, generator)
    elif ollama and (generator or profile != "m1-16gb-llamacpp"):
        if name := generator or _best_generator(ollama, own.get("name"), total_bytes):
            _use_ollama(own, name)
            result.notes.append(f"The generator is {name}, in Ollama.")
    elif generator:
        raise HotseatError(Fault.ENGINE_AWAY, f"No Ollama answers, so {generator} cannot be used.")
    if judge:
        document["models"][document.setdefault("judge", "judge")] = table = tomlkit.table()
        _use_file(table, judge)
    _name_tables(document, ollama.names if ollama else frozenset())
    if ollama:
        result.notes += _open_the_port(document, ollama)
    if own.get("engine") and not (ollama and ollama_name(own["name"]) in ollama.generators):
        result.notes.append(f"With Ollama running, fetch the generator: ollama pull {own['name']}")
    if any(model.get("source", "").startswith("hf:") for model in document["models"].values()):
        result.notes.append("Models from Hugging Face are downloaded when the daemon first starts.")
    result.text = tomlkit.dumps(document).replace("\n\n\n", "\n\n")
    return result


def _profile_for(total_bytes: int, has_ollama: bool) -> str:
    if total_bytes >= SIXTEEN_GB_BYTES:
        return "m1-16gb" if has_ollama else "m1-16gb-llamacpp"
    return "8gb" if total_bytes >= EIGHT_GB_BYTES else "no-judge"


def _best_generator(ollama: FoundOllama, profiles_own: str | None, total_bytes: int) -> str | None:
    if profiles_own in ollama.generators:
        return profiles_own
    most_bytes = LARGEST_SHARE_OF_MEMORY * total_bytes
    return next((name for name, need in ollama.generators.items() if need <= most_bytes), None)


def _is_source(model: str) -> bool:
    is_in_ollama = model.lower().startswith(("hf.co/", "huggingface.co/"))
    return not is_in_ollama and (model.startswith("hf:") or model.lower().endswith(".gguf"))


def _use_file(table: Any, source: str) -> None:
    path = Path(source).expanduser().absolute()
    if not source.startswith("hf:") and not path.is_file():
        raise HotseatError(Fault.BAD_MODEL_FILE, f"There is no file {path}.")
    for key in ("engine", "name", "source"):
        table.pop(key, None)
    table["source"] = source if source.startswith("hf:") else str(path)
    for format in ("jevk5-2b", "jevk5", "qwen3-reranker"):
        if format in path.name.lower():
            table.setdefault("prompt", format)


def _use_ollama(table: Any, name: str) -> None:
    """The agent's `num_ctx` and `keep_alive` go on counting, as they did without hotseat."""
    for key in ("source", "context", "idle_unload"):
        table.pop(key, None)
    table.update(engine="ollama", name=name)


def _name_tables(document: Any, in_ollama: frozenset[str]) -> None:
    """A request may use a table's name, so none may hide another of Ollama's models."""
    roles = [role for role in ("generator", "judge") if role in document]
    tables = {role: document["models"].pop(document[role]) for role in roles}
    for role, table in tables.items():
        wanted = _table_name(table.get("name") or table["source"]) or role
        others = in_ollama - {ollama_name(table.get("name", ""))}
        document[role] = name = next(
            name
            for name in chain([wanted], (f"{wanted}-{number}" for number in count(2)))
            if name not in (*AUTO_NAMES, *document["models"]) and ollama_name(name) not in others
        )
        document["models"][name] = table


def _table_name(model: str) -> str:
    """A key that needs no quotes in TOML or in a shell. It is empty if nothing is left."""
    name = FILE_DETAILS.sub("", model.lower().rpartition("/")[2].removesuffix(":latest"))
    return "-".join(re.findall(r"\w+", name.replace(".", "_"), re.ASCII))


def _open_the_port(document: Any, ollama: FoundOllama) -> Iterator[str]:
    listen = f"127.0.0.1:{_free_port()}"
    document["listen"] = tomlkit.item(listen).comment("every user of this machine can reach it")
    document["ollama"] = {"url": ollama.url}
    yield (
        f"Found Ollama {ollama.version} at {ollama.url}, so the loopback port is on: point your "
        f"agent at http://{listen}. Every user of this machine can reach that port."
    )


def _free_port() -> int:
    for port in range(FIRST_PORT, FIRST_PORT + 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return FIRST_PORT


async def _find_ollama(given: str | None) -> FoundOllama | None:
    """OLLAMA_HOST is also what Ollama listens on, so it may name every interface."""
    named = given or os.environ.get("OLLAMA_HOST", "").replace("0.0.0.0", "127.0.0.1")
    try:
        url = (OllamaSettings(url=named) if named else OllamaSettings()).url
    except ValueError:
        message = f"Ollama at {named} is not on this machine. Give its address with --ollama."
        raise HotseatError(Fault.BAD_SETTINGS, message) from None
    inventory = Inventory(client := OllamaClient(url), Sensor())
    try:
        tags = await inventory.ready()
        loaded = {runner.name for runner in inventory.runners.values()}
        generators = {
            name: tags[name]["size"]
            for name in sorted(tags, key=lambda name: name not in loaded)
            if not (details.is_cloud(name, tags[name]) or is_alias(name))
            and (await inventory.details(name, tags[name]["digest"])).generates
        }
    except HotseatError as error:
        if given or error.fault is not Fault.ENGINE_AWAY:
            raise
        return None
    finally:
        await client.close()
    return FoundOllama(url, str(inventory.version), frozenset(tags), generators)
