"""llama.cpp as a whole: its log, its backends and its threads."""

import ctypes
import os
import sys
from functools import cache

import llama_cpp as api
import psutil

from scheduler.memory.darwin import DarwinKernel

GGML_LOG_LEVEL_ERROR = 4

log: list[tuple[int, bytes]] = []
"""What the library has said since this was last cleared."""


@api.llama_log_callback  # type: ignore[untyped-decorator]
def _note(level: int, text: bytes, _: object) -> None:
    log.append((level, text))


def logged_errors() -> list[str]:
    errors = (text for level, text in log if level == GGML_LOG_LEVEL_ERROR)
    return [text.decode(errors="replace").strip() for text in errors]


@cache
def start() -> None:
    """Never on import: Metal then wakes 200 times a second, and a spare worker waits for hours."""
    api.llama_log_set(_note, ctypes.c_void_p(0))
    api.llama_backend_init()


def on_gpu() -> bool:
    start()
    return bool(api.llama_supports_gpu_offload())


def device() -> str:
    return "gpu" if on_gpu() else "cpu"


def build() -> str:
    """The library and the processor features that it computes with."""
    start()
    return f"{api.__version__} {api.llama_print_system_info().decode()}"


def default_threads() -> int:
    """Each operation waits for its slowest thread, so a Mac's efficiency cores are left out."""
    physical = psutil.cpu_count(logical=False) or 1
    if sys.platform == "darwin":
        fastest = DarwinKernel().sysctl("hw.perflevel0.physicalcpu")
        return int.from_bytes(fastest, sys.byteorder) or physical
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else physical
    return min(physical, allowed)
