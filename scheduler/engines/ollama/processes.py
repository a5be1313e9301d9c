"""Finds Ollama's processes. Those in a container are hidden, as are another user's on macOS."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from scheduler.engines.ollama.sizing import value_of
from scheduler.engines.settings import ollama_name
from scheduler.processes import PROCESS_ERRORS, command_lines

CACHE_VARIABLE = "LLAMA_ARG_CACHE_RAM"


@dataclass(frozen=True, slots=True)
class OllamaProcess:
    """Ollama's server, or a runner, which inherits the server's environment."""

    handle: psutil.Process
    arguments: list[str]
    cache_setting: str | None  # empty if it has none, and None if its environment is hidden

    def is_running(self) -> bool:
        with suppress(*PROCESS_ERRORS):
            return self.handle.is_running()
        return True

    def cpu_s(self) -> float | None:
        with suppress(*PROCESS_ERRORS):
            return sum(self.handle.cpu_times()[:2])
        return None


def find_runner(model: str) -> OllamaProcess | None:
    """`model` is a file's path, or the name of a model in MLX."""

    def serves(_: psutil.Process, arguments: list[str]) -> bool:
        given = value_of("--model", arguments)
        return "--port" in arguments and ollama_name(given) == ollama_name(model)

    return _newest(serves)


def find_server(port: int | None) -> OllamaProcess | None:
    def listens(process: psutil.Process, arguments: list[str]) -> bool:
        sockets = process.net_connections("tcp") if "serve" in arguments else ()
        return any(one.status == psutil.CONN_LISTEN and one.laddr[1] == port for one in sockets)

    return _newest(listens)


def _newest(is_wanted: Callable[[psutil.Process, list[str]], bool]) -> OllamaProcess | None:
    """An Ollama that was killed leaves its runner behind."""
    found = {}
    for process, arguments in command_lines():
        with suppress(*PROCESS_ERRORS):
            if is_wanted(process, arguments):
                setting = value_of("--cache-ram", arguments) or _cache_variable(process)
                found[process.create_time()] = OllamaProcess(process, arguments, setting)
    return found[max(found)] if found else None


def _cache_variable(process: psutil.Process) -> str | None:
    with suppress(*PROCESS_ERRORS):
        return process.environ().get(CACHE_VARIABLE, "")
    return None
