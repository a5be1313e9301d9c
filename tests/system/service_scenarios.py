"""Runs inside the guest: `hotseat service`, as an ordinary user, under a real systemd."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from scheduler.client import Client
from tests.support.daemons import chat, fake_settings, is_gone, journal, noul, until
from tests.system.guest import PROJECT, RESULT, run

HOME = Path("/home/user")
FOLDER = HOME / """a b %h $HOME ${X} "q" 'r' \\t é"""
CONFIG = FOLDER / "config.toml"
UNIT = HOME / ".config/systemd/user/hotseat.service"
JOBS = "/hotseat/jobs"
SLOW_S = 180

client = Client(FOLDER / "hotseat.sock")


def prepare():
    """The unit runs as it was written. Only the worker's module is replaced, by the fake."""
    worker = PROJECT / "scheduler/engines/llamacpp/worker/__main__.py"
    shutil.copy(PROJECT / "tests/support/fake_worker.py", worker)
    run("systemctl", "start", "dbus.service")
    run("useradd", "--create-home", "user")
    run("loginctl", "enable-linger", "user")
    user = pwd.getpwnam("user")
    run("systemctl", "start", f"user@{user.pw_uid}.service")
    run("chown", "-R", "user", PROJECT)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.environ |= {
        "HOME": str(HOME),
        "XDG_RUNTIME_DIR": f"/run/user/{user.pw_uid}",
        "XDG_STATE_HOME": str(FOLDER),
        "HF_HOME": "hf $x",
    }
    FOLDER.mkdir()
    os.chdir(FOLDER)
    (FOLDER / "python").symlink_to(sys.executable)
    fake_settings(FOLDER, judge=None, models={"gen": {"source": "gen.model"}})


def service(*arguments):
    line = [FOLDER / "python", "-m", "scheduler", "service", *arguments, "--json"]
    done = subprocess.run(line, capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else {"error": done.stderr}


def unit(name):
    line = ["systemctl", "--user", "show", "hotseat", f"--property={name}", "--value"]
    return subprocess.check_output(line, text=True).strip()


def pid():
    return int(unit("MainPID"))


def replaced(old):
    def is_back():
        time.sleep(1)
        return pid() not in (0, old) and unit("ActiveState") == "active"

    until(is_back, SLOW_S)


def install():
    first = service("install", "--config", "config.toml")
    assert "error" not in first, first["error"]
    answered = client.judge(noul())["model"]
    daemon = psutil.Process(pid())
    return {
        "state": first["state"],
        "advice": first["advice"],
        "enabled": unit("UnitFileState"),
        "answered": answered,
        "paths_kept": [daemon.cmdline()[0], first["log"], daemon.environ()["HF_HOME"]]
        == [str(FOLDER / name) for name in ("python", "hotseat/log/hotseat.log", "hf $x")],
        "filtered": "Seccomp:\t2" in Path(f"/proc/{daemon.pid}/status").read_text(),
        "same_daemon_after_another": service("install", "--config", CONFIG)["pid"] == daemon.pid,
    }


def killed():
    calls = len(journal(FOLDER, "call"))
    [job] = client.request("POST", JOBS, noul("steps=200"))["jobs"]
    until(lambda: len(journal(FOLDER, "call")) > calls, SLOW_S)
    daemon = psutil.Process(pid())
    workers = daemon.children()
    daemon.kill()
    replaced(daemon.pid)

    def state():
        time.sleep(0.5)
        return client.request("GET", f"{JOBS}/{job}")["state"]

    until(lambda: state() != "waiting", SLOW_S)
    return {
        "job": state(),
        "tries": len(journal(FOLDER, "call")) - calls,
        "workers_gone": bool(workers) and all(map(is_gone, workers)),
    }


def bad_settings():
    before, good = pid(), CONFIG.read_text()
    CONFIG.write_text(f"genrator = 1\n{good}")
    refused = service("restart")
    CONFIG.write_text(good)
    return {"error": refused["error"], "same_daemon": pid() == before}


def restart():
    """Also shortens the watchdog's time, for the next scenario."""
    drop_in = UNIT.with_name("hotseat.service.d")
    drop_in.mkdir()
    (drop_in / "short.conf").write_text("[Service]\nWatchdogSec=8\n")
    run("systemctl", "--user", "daemon-reload")
    before, log = pid(), FOLDER / "hotseat/log/hotseat.log"
    worker = psutil.Process(client.status()["models"]["gen"]["pid"])
    with ThreadPoolExecutor() as pool:
        text = pool.submit(client.chat, chat("steps=100"))
        until(lambda: client.status()["running"], SLOW_S)
        worker.suspend()
        restarted = pool.submit(service, "restart")
        until(lambda: time.sleep(0.5) or "taking no new work" in log.read_text(), SLOW_S)
        time.sleep(7)  # longer than a plain stop would wait
        worker.resume()
    return {
        "words": len(text.result()["choices"][0]["message"]["content"].split()),
        "state": restarted.result()["state"],
        "new_daemon": pid() != before,
    }


def frozen():
    daemon = psutil.Process(pid())
    time.sleep(10)
    spared = pid() == daemon.pid
    daemon.send_signal(signal.SIGSTOP)
    replaced(daemon.pid)
    return {"spared_while_well": spared, "answered": client.judge(noul())["model"]}


def uninstall():
    stopped = service("stop")["state"]
    started = service("start")["state"]
    daemon = psutil.Process(pid())
    return {
        "states": [stopped, started, service("uninstall")["state"]],
        "gone": is_gone(daemon) and not list(UNIT.parent.rglob(UNIT.name)),
        "unit": unit("LoadState"),
        "data_kept": CONFIG.exists() and (FOLDER / "state/jobs.db").exists(),
        "last_line": service("logs", "-n", "1")["lines"][0].split()[-1],
    }


if __name__ == "__main__":
    console = os.open("/dev/console", os.O_WRONLY)  # the journal would break up long lines
    os.dup2(console, 1), os.dup2(console, 2)
    prepare()
    for scenario in (install, killed, bad_settings, restart, frozen, uninstall):
        began_s = time.monotonic()
        try:
            print(RESULT + json.dumps({scenario.__name__: scenario()}), flush=True)
        except Exception:
            traceback.print_exc()
            print(service("logs"))
        print(f"{scenario.__name__} took {time.monotonic() - began_s:.0f} s", flush=True)
