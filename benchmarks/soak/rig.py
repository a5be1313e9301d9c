"""What is under test: a daemon that can be started again, an Ollama, and their files."""

import json
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import current_thread

import httpx
import psutil

from benchmarks.soak import disk, strain
from benchmarks.soak.requests import CHAT, STORE, URGENT, ending, outcome_of
from scheduler.aliases import Json, T
from scheduler.demo import standins
from scheduler.launch import comes_true, launch, write_settings
from tests.support import ollama, tiny
from tests.support.clocks import WallClock
from tests.support.daemons import chat, send_only

NORMAL_WITHIN_S = 45
# What must work during one fault may have to outlast the others of its wave.
REQUIRED_WITHIN_S = 2 * NORMAL_WITHIN_S
HANG_S = 120
# While other work fills the seat, background jobs start only one for each waiting bound.
BACKGROUND_HANG_S = 600
KILLED = "daemon killed"
MODELS = ("writer", "judge", "sliding", "recurrent")
BUDGET = "420MiB"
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
        self.strain = strain.Strain(folder)
        self.violations: list[str] = []
        self.acknowledged: set[str] = set()  # the lasting jobs that must not be lost
        self.starts = 0
        self.is_up = False
        self._stack = stack
        self._small = standins.standin(standins.SMALLER)
        self.larger = standins.standin(standins.LARGER)
        server.add(OLLAMA_MODEL, self._small)
        self.tiny = tiny.sliding_window(folder / "a.gguf"), tiny.recurrent(folder / "b.gguf")
        self.replaceable = Path(shutil.copy(self.tiny[0], folder / "replaceable.gguf"))
        transport = httpx.HTTPTransport(
            uds=str(folder / "hotseat.sock"),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self._http = httpx.Client(transport=transport, base_url="http://localhost", timeout=HANG_S)

    def start(self) -> None:
        """By turns, models may be resident together, or one is kept within a budget."""
        memory = {"residency": "one", "budget": BUDGET} if self.starts % 2 else {}
        tables = {
            "writer": {"engine": "ollama", "name": OLLAMA_MODEL},
            "judge": {"source": self._small, "context": 512},
            "sliding": {"source": self.replaceable},
            "recurrent": {"source": self.tiny[1], "idle_unload": 3},
        }
        # Threads that spin for each other are many times slower once the cores are shared.
        shared = {"context": 1024, "prompt": "short", "threads": 1}
        settings = {
            "generator": "writer",
            "judge": "judge",
            "models": {name: shared | table for name, table in tables.items()},
            "formats": {"short": FORMAT},
            "ollama": {"url": self.ollama.url},
            "memory": memory,
            "snapshots": {"size": "64MiB"},
            "limits": {"stall": STALL_S, "wait_normal": WAIT_S, "wait_background": 2 * WAIT_S},
        }
        self.daemon = self._stack.enter_context(
            launch(write_settings(self.folder, settings), self.clock.command(strain.__file__))
        )
        self.process = psutil.Process(self.daemon.process.pid)
        self.starts += 1
        self.is_up = True

    def stop(self) -> None:
        workers = self.workers()
        self.process.terminate()
        if status := self.daemon.process.wait(HANG_S):
            self.violation(f"the daemon exited with status {status}")
        if any(worker.is_running() for worker in workers):
            self.violation("a worker outlived a clean stop")

    def violation(self, what: str) -> None:
        self.violations.append(f"{time.strftime('%X')}: {what}")

    def require(self, what: str, attempt: Callable[[], T]) -> T:
        """Tries until it works, since the other faults of a wave may get in the way."""
        if not (result := _first_result(attempt, REQUIRED_WITHIN_S, 0.2)):
            self.violation(f"during {current_thread().name}, it never came true that {what}")
        return result

    def call(self, method: str, path: str, body: Json, hang_s: float = HANG_S) -> tuple[str, str]:
        """How the request ended, and the reply's text."""
        if body.get("hotseat", {}).get("priority") == "background":
            hang_s = BACKGROUND_HANG_S
        starts = self.starts
        try:
            text = self._http.request(method, path, json=body, timeout=hang_s).text
        except httpx.TimeoutException:
            return f"no reply in {hang_s} s", ""
        except httpx.TransportError as error:
            return repr(error) if self.is_up and self.starts == starts else KILLED, ""
        return ending(text), text

    def call_once_up(self, method: str, path: str, body: Json) -> tuple[str, str]:
        comes_true(lambda: self.is_up, HANG_S)
        return self.call(method, path, body)

    def get(self, path: str, **query: str | int) -> Json | None:
        with suppress(httpx.HTTPError):
            return self._http.get(path, params=query).raise_for_status().json()
        return None

    def store(self, *requests: Json, batch: str | None = None) -> str:
        """Returns the first job's id. The jobs of a named batch are the caller's to watch."""
        body = {"requests": requests, "batch": batch or secrets.token_hex(6)}

        def post() -> list[str]:
            outcome, text = self.call("POST", STORE, body)
            return json.loads(text)["jobs"] if outcome == "done" else []

        job_ids = self.require("a job can be stored", post)
        if batch is None:
            self.acknowledged.update(job_ids)
        return job_ids[0] if job_ids else "none"

    def stored(self) -> list[Json] | None:
        """None if the store cannot be read."""
        jobs: list[Json] = []
        while page := self.get(STORE, limit=1000, after=jobs[-1]["seq"] if jobs else 0):
            jobs += page["jobs"]
            if len(page["jobs"]) < 1000:
                return jobs
        return None

    def outcome(self, job_id: str) -> str | None:
        job = self.get(f"{STORE}/{job_id}")
        return job and outcome_of(job)

    @contextmanager
    def a_load(self) -> Iterator[int | None]:
        """Asks for a model that is absent, and gives its worker's pid while that loads it."""

        def pids(state: str) -> dict[str, int | None]:
            models = (self.get("/hotseat/status") or {}).get("models", {}).items()
            ours = {name: one for name, one in models if name != "writer"}
            return {name: one["pid"] for name, one in ours.items() if one["state"] == state}

        if not pids("absent"):
            self.call("POST", "/api/generate", {"model": "recurrent", "keep_alive": 0})
        body = chat(model=next(iter(pids("absent")), "recurrent"), max_tokens=1, hotseat=URGENT)
        with send_only(self.daemon, CHAT, body):
            yield _first_result(lambda: next(iter(pids("loading").values()), None), 3, 0.02)

    def workers(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self.process.children()
        return []

    def runners(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self.ollama.runners()
        return []


def _first_result(attempt: Callable[[], T], within_s: float, every_s: float) -> T:
    give_up_s = time.monotonic() + within_s
    while not (result := attempt()) and time.monotonic() < give_up_s:
        time.sleep(every_s)
    return result


@contextmanager
def assembled(folder: Path) -> Iterator[Rig]:
    program = shutil.which("ollama")
    assert program, "`ollama` is not on the PATH"
    with ollama.serving(program, folder) as server, ExitStack() as stack:
        stack.enter_context(disk.mounted(folder / "state"))
        yield Rig(folder, server, stack)


def holds_a_model(worker: psutil.Process) -> bool:
    with suppress(OSError):
        return b".gguf" in Path(f"/proc/{worker.pid}/maps").read_bytes()
    return False
