"""Runs inside the guest: the real daemon and sensor, with workers that take real memory.

This process shares the guest's memory with them, so it imports nothing of the daemon.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from scheduler.core.pressure import LIKE_SIZE_WITHIN, SWAP_BYTES_PER_S
from scheduler.launch import launch
from scheduler.units import MIB
from tests.support.daemons import FAKE, failure, fake_settings, noul, set_memory, until
from tests.system.guest import RESULT

# With its interpreter a model takes about 295 MiB, and the guest has room for 380.
MODEL = {"mapped_mib": 50, "anonymous_mib": 220}
AUTO = {"residency": "auto"}
CGROUP = Path("/sys/fs/cgroup")
HOG = """
import sys, time
held = []
for _ in range(int(sys.argv[1]) // 4):
    held.append(bytearray(b"h") * (4 << 20))
    time.sleep(0.08)
print(flush=True)
while True:
    for block in held if sys.argv[2] == "busy" else ():
        block[::4096] = block[::4096]
    time.sleep(0.01)
"""


def swapped_out_mib():
    return psutil.swap_memory().sout / MIB


@contextmanager
def daemon_of(facts=MODEL, *, blind=False, command=FAKE, **settings):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        if blind:
            set_memory(folder)
        config = fake_settings(folder, facts, **({"memory": AUTO} | settings))
        os.sync()
        with launch(config, command, within_s=180) as daemon:
            until(lambda: all(m["costs"] for m in daemon.client.status()["models"].values()), 180)
            try:
                yield daemon
            finally:
                lines = daemon.log.read_text().splitlines()
                print(*[line for line in lines if " job " not in line][-12:], sep="\n")


@contextmanager
def hog(mib, manner):
    with subprocess.Popen(
        [sys.executable, "-c", HOG, str(mib), manner], stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def alternating(blind=False):
    with daemon_of(blind=blind) as daemon:
        before_mib, began_s = swapped_out_mib(), time.monotonic()
        asked = ["gen", "judge"] * 5
        answered = [daemon.client.judge(noul("steps=2", model))["model"] for model in asked]
        return {
            "all_answered": answered == asked,
            "swapped_out_mib": swapped_out_mib() - before_mib,
            "loads": daemon.client.status()["loads"],
            "seconds": time.monotonic() - began_s,
        }


def control():
    """The same daemon, told that memory is plentiful, so that it loads both."""
    return alternating(blind=True)


def small_pair():
    with daemon_of({"mapped_mib": 10, "anonymous_mib": 20}) as daemon:
        for model in ["gen", "judge"] * 3:
            daemon.client.judge(noul(model=model))
        return {"loads": daemon.client.status()["loads"]}


class Onset(threading.Thread):
    """Watches from outside for the first second in which swap is written and read alike."""

    def __init__(self):
        super().__init__(daemon=True)
        self.at_s = None
        self.start()

    def run(self):
        then, then_s = psutil.swap_memory(), time.time()
        while self.at_s is None:
            time.sleep(1)
            now, now_s = psutil.swap_memory(), time.time()
            less, more = sorted((now.sin - then.sin, now.sout - then.sout))
            if less >= max(SWAP_BYTES_PER_S * (now_s - then_s), more / LIKE_SIZE_WITHIN):
                self.at_s = then_s
            then, then_s = now, now_s

    def seconds_until_unload(self, daemon, reason):
        def unloads():
            time.sleep(1)
            with closing(sqlite3.connect(daemon.config.with_name("state") / "history.db")) as rows:
                query = "SELECT at_s FROM events WHERE kind = 'unload' AND reason = ?"
                return rows.execute(query, [reason]).fetchone()

        return until(unloads, 60)[0] - self.at_s


def idle_hog():
    """It pushes other memory into swap, and then all is quiet."""
    with daemon_of() as daemon:
        daemon.client.judge(noul())
        with hog(200, "idle") as process:
            process.stdout.readline()
            time.sleep(8)
            status = daemon.client.status()
            requests = [noul(f"{n}", priority="normal") for n in range(3)]
            daemon.client.request("POST", "/hotseat/jobs", {"requests": requests})
            answered = daemon.client.judge(noul())["model"]

            def counts():
                time.sleep(0.5)
                return daemon.client.request("GET", "/hotseat/jobs")["counts"]

            until(lambda: not counts()["waiting"], 120)
            return {
                "resident": status["resident"],
                "swap_used_mib": status["memory"]["swap_used_bytes"] / MIB,
                "jobs_done": counts()["done"] + (answered == "gen"),
            }


def thrashing_hog():
    """Its own memory does not fit, so the machine thrashes while the model is idle."""
    with daemon_of() as daemon:
        daemon.client.judge(noul())
        onset = Onset()
        with hog(460, "busy"):
            until(lambda: time.sleep(1) or onset.at_s, 120)
            caught_after_s = onset.seconds_until_unload(daemon, "pressure")
        return {"caught_after_s": caught_after_s, "then": daemon.client.judge(noul())["model"]}


def thrashing_load():
    facts = MODEL | {"load_passes": 150}
    with daemon_of(facts, limits={"wait_normal": "300s"}) as daemon, ThreadPoolExecutor() as pool:
        with hog(240, "busy") as process:
            process.stdout.readline()
            onset, reply = Onset(), pool.submit(daemon.client.judge, noul())
            caught_after_s = onset.seconds_until_unload(daemon, "thrashing")
            waits = not reply.done()
        return {"caught_after_s": caught_after_s, "waits": waits, "then": reply.result()["model"]}


def cgroup_limit():
    """With no swap to fall back on, the kernel kills a worker that leaks."""
    (CGROUP / "cgroup.subtree_control").write_text("+memory")
    group = CGROUP / "limited"
    group.mkdir()
    (group / "memory.max").write_text(str(200 * MIB))
    (group / "memory.swap.max").write_text("0")
    inside = ("sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "-", *FAKE)
    with daemon_of({"anonymous_mib": 20}, command=inside) as daemon:
        killed = failure(daemon.client.judge, noul("leak=300"))
        answered = daemon.client.judge(noul())["model"]
        total_mib = daemon.client.status()["memory"]["total_bytes"] / MIB
    with daemon_of({"anonymous_mib": 200}, command=inside) as daemon:
        refused = failure(daemon.client.judge, noul())
    return {
        "total_mib": total_mib,
        "killed": killed.fault,
        "then": answered,
        "refused": refused.fault,
    }


if __name__ == "__main__":
    for scenario in (
        small_pair,
        alternating,
        idle_hog,
        thrashing_hog,
        thrashing_load,
        cgroup_limit,
        control,
    ):
        try:
            print(RESULT + json.dumps({scenario.__name__: scenario()}), flush=True)
        except Exception:
            traceback.print_exc()
