"""A small disk that can be filled, and that no process outside the soak sees."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MARK = "SOAK_HAS_OWN_MOUNTS"


def start_again_with_own_mounts() -> None:
    if MARK not in os.environ:
        as_root = ["--map-root-user"] if os.getuid() else []
        command = ["unshare", "--mount", *as_root, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {MARK: "1"})


@contextmanager
def mounted(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder: Path) -> Iterator[None]:
    with (ballast := folder / "ballast").open("wb") as file:
        while free_bytes := shutil.disk_usage(folder).free:
            with suppress(OSError):  # the daemon has just taken some
                os.posix_fallocate(file.fileno(), ballast.stat().st_size, free_bytes)
    yield
    ballast.unlink()
