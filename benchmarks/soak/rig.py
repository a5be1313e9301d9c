"""What is under test: a daemon that can be started again, an Ollama, and their files."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from scheduler.demo import standins
from scheduler.launch import launch, write_settings
from tests.support import ollama, tiny
from tests.support.clocks import WallClock

STALL_S = 6
WAIT_S = 10
OLLAMA_MODEL = "writer:small"
# Short, so that thousands of judgments take minutes.
FORMAT = {"version": 1, "prompt": "{{ instructions }} Answer Yes or No.\n{{ state }}"}


class Rig:
    """`writer` is the generator, in Ollama. The others are in llama.cpp."""

    def __init__(self, folder: Path, server: ollama.Ollama, stack: ExitStack) -> None:
        self.folder, self.state, self.ollama = folder, folder / "state", server
        self.clock = WallClock(folder)
        self.violations: list[str] = []
        self.starts = 0
        self.is_up = False
        self._stack = stack
        self._small = standins.standin(standins.SMALLER)
        server.add(OLLAMA_MODEL, self._small)
        self.tiny = tiny.sliding_window(folder / "a.gguf"), tiny.recurrent(folder / "b.gguf")
        self.replaceable = Path(shutil.copy(self.tiny[0], folder / "replaceable.gguf"))

    def start(self, residency: str) -> None:
        tables = {
            "writer": {"engine": "ollama", "name": OLLAMA_MODEL, "threads": ollama.threads()},
            "judge": {"source": self._small},
            "sliding": {"source": self.replaceable},
            "recurrent": {"source": self.tiny[1], "idle_unload": 3},
        }
        shared = {"context": 1024, "prompt": "short"}
        settings = {
            "generator": "writer",
            "judge": "judge",
            "models": {name: table | shared for name, table in tables.items()},
            "formats": {"short": FORMAT},
            "ollama": {"url": self.ollama.url},
            "memory": {"residency": residency},
            "limits": {"stall": STALL_S, "wait_normal": WAIT_S, "wait_background": 2 * WAIT_S},
        }
        # Under a limit on file size, Python would leave half a bytecode file behind.
        command = ("env", "PYTHONDONTWRITEBYTECODE=1", *self.clock.command())
        self.daemon = self._stack.enter_context(
            launch(write_settings(self.folder, settings), command)
        )
        self.process, self.residency = psutil.Process(self.daemon.process.pid), residency
        self.starts += 1
        self.is_up = True

    def workers(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self.process.children()
        return []

    def runners(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self.ollama.runners()
        return []


@contextmanager
def assembled(folder: Path) -> Iterator[Rig]:
    program = shutil.which("ollama")
    assert program, "`ollama` is not on the PATH"
    with ollama.serving(program, folder) as server, ExitStack() as stack:
        yield Rig(folder, server, stack)


def holds_a_model(worker: psutil.Process) -> bool:
    with suppress(OSError):
        return b".gguf" in Path(f"/proc/{worker.pid}/maps").read_bytes()
    return False
