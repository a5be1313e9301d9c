"""hotseat's own time at a usual size and at ten times that. Fake workers answer at once."""

import json
import random
import subprocess
import tempfile
from array import array
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchmarks import public
from benchmarks.command_line import run_figures
from benchmarks.systems import fresh
from benchmarks.workloads import timed
from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.launch import HOTSEAT
from tests.support.daemons import chat, command, fake, fake_model, noul, send_only, until
from tests.support.prose import prose


@contextmanager
def quick(**facts):
    with tempfile.TemporaryDirectory() as name:
        folder, facts = Path(name), {"step_s": 0} | facts
        models = {
            n: fake_model(folder, n, **facts) | {"context": 1 << 17} for n in ("gen", "judge")
        }
        with fake(folder, facts, models=models) as daemon:
            daemon.client.request("POST", "/api/generate", {"model": "gen"})
            yield daemon


def compare(title, usual, seconds_at, runs=3):
    small_s, large_s = (median(seconds_at(n) for _ in range(runs)) for n in (usual, 10 * usual))
    figures = (
        f"{small_s * 1e3:.1f} ms; ten times: {large_s * 1e3:.1f} ms (x{large_s / small_s:.1f})"
    )
    print(f"{usual} {title}: {figures}", flush=True)


def requests():
    with quick() as daemon:
        client = daemon.client

        def choice(count):
            criteria = {f"option {n}": prose(8, n) for n in range(count)}
            return noul(model="gen") | {
                "questions": {"q": {"type": "choice", "criteria": criteria}}
            }

        def turns(count):
            messages = [{"role": "user", "content": prose(50, n)} for n in range(count)]
            return {"model": "gen", "messages": messages, "stream": False}

        compare("questions", 54, lambda n: timed(client.judge, noul(prose(400, 0), "gen", n)))
        compare("options", 25, lambda n: timed(client.judge, choice(n)))
        compare("words of state", 2000, lambda n: timed(client.judge, noul(prose(n, 0), "gen")))
        compare("messages, OpenAI", 50, lambda n: timed(client.chat, turns(n)))
        compare(
            "messages, Ollama", 50, lambda n: timed(client.request, "POST", "/api/chat", turns(n))
        )
        compare(
            "tokens streamed", 300, lambda n: timed(list, client.stream_chat(chat(f"steps={n}")))
        )


def rows():
    with quick() as daemon:

        def labelled(count):
            rng = random.Random()
            shares = ((n % 2, rng.random() / 2 + 0.01) for n in range(count))
            return [
                {"state": f"gen={p + y / 4:.6f} judge={p + y / 3:.6f}", "label": y}
                for y, p in shares
            ]

        def judging(count):
            (file := daemon.config.with_name("many.jsonl")).write_text(
                "\n".join(map(json.dumps, labelled(count)))
            )
            return timed(
                command, daemon.config, "judge", "Is it?", "--file", file, "--model", "gen"
            )

        compare("rows, judge --file", 200, judging, runs=1)
        for name in ("eval", "teach"):
            compare(
                f"rows, {name}",
                200,
                lambda n, name=name: timed(public.on_rows, daemon, name, labelled(n), "So?"),
                runs=1,
            )


def queue():
    def status_with(count):
        with quick(step_s=100) as daemon, ExitStack() as connections:
            batch = [noul(f"{n}", "gen", 40) for n in range(count // 40)]
            for request in batch:
                connections.enter_context(send_only(daemon, "/v1/systemone", request))
            until(lambda: daemon.client.status()["waiting_jobs"] == len(batch))
            seconds = timed(daemon.client.status)
            daemon.process.kill()
            return seconds

    compare("queued questions, status", 800, status_with, runs=1)


def snapshots():
    tokens = array("i", range(2000))

    def lookup(count):
        with tempfile.TemporaryDirectory() as name:
            folder = SnapshotFolder(Path(name), 1 << 40, 1e9, 1 << 40)
            for length in range(1, count + 1):
                folder.write("id", [-1, *tokens[:length]], 1, lambda path: path.write_text("a"))
            return timed(folder.longest, "id", tokens, lambda length: True)

    compare("snapshots, a lookup", 50, lookup)


def commands():
    """On the stand-in models, from the start of the process to its exit."""
    with fresh() as system:
        daemon = system.daemon
        system.judge("generator", "Short.", ["Is it?"])
        question = ["judge", "Is it?", "--state", "Short.", "--model", "generator"]
        lines = (
            ["status"],
            question,
            ["generate", "Hi.", "--max-tokens", "1"],
            ["teach", "--list"],
            ["doctor"],
            ["report"],
        )
        for line in lines:
            full = [*HOTSEAT, *line, "--config", daemon.config]
            times_s = [
                timed(subprocess.run, full, capture_output=True, check=True) for _ in range(5)
            ]
            print(f"hotseat {' '.join(line[:2])}: {median(times_s) * 1e3:.0f} ms", flush=True)
        starts_s = []
        for _ in range(5):
            system.close()
            starts_s.append(timed(system.start))
        print(f"the daemon answers {median(starts_s):.2f} s after its start")


if __name__ == "__main__":
    run_figures(__doc__, (requests, rows, queue, snapshots, commands))
