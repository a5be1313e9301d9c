"""A QEMU guest with a real kernel, swap, cgroups and PSI. The host's own are left alone."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

PROJECT = Path(__file__).parents[2]
MEMORY_MIB = 512
DEBIAN = [
    "--variant=essential",
    "--architectures=amd64",
    "--include=linux-image-cloud-amd64,python3,mount,systemd,dbus-user-session",
]
# What the resident process and the scenarios import. The guest's workers need no llama.cpp.
LIBRARIES = (
    "aiohttp backports.zstd cyclopts filelock httptools httpx jinja2 platformdirs "
    "prometheus-client psutil pydantic-settings pytimeparse2 stamina starlette tomlkit uvicorn "
    "xxhash"
)
INIT = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin PYTHONPATH=/mnt:/opt/python
mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
mkswap -q /dev/vdb && swapon /dev/vdb
mount /dev/vdc /mnt
cd /mnt && python3 -m "$module"
echo o > /proc/sysrq-trigger
sleep 60
"""
RESULT = "RESULT "
ALONE = "init=/init.sh module={module}"
UNDER_SYSTEMD = "systemd.run=/init.sh systemd.setenv=module={module}"


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def image():
    """Built once for each recipe, in about two minutes."""
    pins = PROJECT / "requirements.txt"
    recipe = hashlib.sha256(repr((DEBIAN, LIBRARIES, INIT, pins.read_text())).encode()).hexdigest()
    cached = platformdirs.user_cache_path("hotseat") / f"guest-{recipe[:12]}"
    if cached.exists():
        return cached
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as work:
        root, made = Path(work, "root"), Path(work, "made")
        run("mmdebstrap", "--quiet", *DEBIAN, "bookworm", root)
        wheels = (
            "--python-version=3.11",
            "--platform=manylinux_2_28_x86_64",
            "--platform=manylinux2014_x86_64",
        )
        pip = (sys.executable, "-m", "pip", "install", "-qq", "--only-binary=:all:", *wheels)
        run(*pip, "--constraint", pins, "--target", root / "opt/python", *LIBRARIES.split())
        run("chroot", root, "python3", "-m", "compileall", "-qq", "/opt/python")
        (root / "init.sh").write_text(INIT)
        (root / "init.sh").chmod(0o755)
        made.mkdir()
        shutil.copy(next(root.glob("boot/vmlinuz-*")), made / "kernel")
        shutil.copy(next(root.glob("boot/initrd.img-*")), made / "initrd")
        run("mkfs.ext4", "-q", "-d", root, made / "root", "3G")
        made.rename(cached)
    return cached


def run_in_guest(module, boot=ALONE, within_s=1500):
    """Runs a module of this project, and returns the results that it printed."""
    cached = image()
    with tempfile.TemporaryDirectory() as work:
        files, swap, disk = (Path(work, name) for name in ("files", "swap", "project"))
        for part in ("scheduler", "tests"):
            shutil.copytree(PROJECT / part, files / part)
        run("mkfs.ext4", "-q", "-d", files, disk, "100M")
        run("truncate", "--size=1G", swap)
        drives = [
            f"file={path},format=raw,if=virtio,snapshot=on"
            for path in (cached / "root", swap, disk)
        ]
        booted = subprocess.run(
            [
                *("qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", str(MEMORY_MIB)),
                *("-nic", "none", "-nographic", "-no-reboot"),
                *("-kernel", cached / "kernel", "-initrd", cached / "initrd"),
                "-append",
                f"root=/dev/vda rw console=ttyS0 quiet panic=-1 {boot.format(module=module)}",
                *(part for drive in drives for part in ("-drive", drive)),
            ],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=within_s,
        )
    print(booted.stdout.rpartition("Booting from ROM")[2].replace("\x1b", ""), booted.stderr)
    lines = (line.partition(RESULT)[2] for line in booted.stdout.splitlines())
    return {name: value for line in lines if line for name, value in json.loads(line).items()}
