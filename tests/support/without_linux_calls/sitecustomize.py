"""Removes what macOS lacks from os, psutil and a few more, in every process that has this folder
on its PYTHONPATH. Each module is changed when it is imported, so none is imported for this.

The names are those that typeshed gives to Linux and not to macOS, for Python 3.11.
"""

import re
import sys
from importlib.machinery import BuiltinImporter, PathFinder
from types import SimpleNamespace

LINUX_ONLY = {
    "os": (
        r"sched_[gs]et(affinity|param|scheduler)|posix_fa.*|POSIX_FADV_.*|fdatasync|pidfd_open"
        r"|memfd_create|eventfd.*|waitid.*|.*xattr|pipe2|splice|copy_file_range|getrandom"
        r"|[gs]etres[ug]id|O_(DIRECT|NOATIME|PATH|TMPFILE)|SCHED_(BATCH|IDLE)"
    ),
    "resource": r"prlimit|RUSAGE_THREAD",
    "select": r"epoll|EPOLL.*|POLLRDHUP",
    "signal": r"SIGRTM..|SIGPWR|pidfd_send_signal|sigtimedwait|sigwaitinfo",
    "mmap": r"MAP_POPULATE|MADV_(DONTDUMP|DONTFORK|HUGEPAGE|REMOVE)",
    "time": r"CLOCK_BOOTTIME|pthread_getcpuclockid",
    "fcntl": r"F_[GS]ETPIPE_SZ",
    "psutil": r"RLIM.*|IOPRIO_.*|sensors_(fans|temperatures)",
}
OF_A_PROCESS = r"cpu_affinity|cpu_num|io_counters|ionice|memory_maps|rlimit"
# It asks for the platform before it makes such a call, so it is told what a Mac would tell it.
ASKS_FOR_THE_PLATFORM = "scheduler.memory.pagecache"


def remove(owner, pattern):
    for name in [name for name in vars(owner) if re.fullmatch(pattern, name)]:
        delattr(owner, name)


def change(module):
    if module.__name__ == ASKS_FOR_THE_PLATFORM:
        module.sys = SimpleNamespace(platform="darwin")
        return
    remove(module, LINUX_ONLY[module.__name__])
    if module.__name__ == "psutil":
        remove(module.Process, OF_A_PROCESS)


class Finder:
    def find_spec(self, name, path, _=None):
        if name not in (*LINUX_ONLY, ASKS_FOR_THE_PLATFORM):
            return None
        if spec := BuiltinImporter.find_spec(name) or PathFinder.find_spec(name, path):
            loader = spec.loader

            def exec_module(module):
                module.__loader__ = spec.loader = loader
                loader.exec_module(module)
                change(module)

            spec.loader = SimpleNamespace(
                create_module=loader.create_module, exec_module=exec_module
            )
        return spec


for loaded in LINUX_ONLY.keys() & sys.modules.keys():
    change(sys.modules[loaded])
sys.meta_path.insert(0, Finder())
