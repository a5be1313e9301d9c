import mmap
import os
import sys

import pytest

from scheduler.memory.linux import LinuxReader
from scheduler.memory.sensor import Sensor
from scheduler.units import GIB, MIB

MEMINFO = {"MemTotal": 16, "MemFree": 2, "MemAvailable": 10, "SwapTotal": 8, "SwapFree": 3}
MEMINFO |= {"Unevictable": 0, "SUnreclaim": 1, "KernelStack": 0, "PageTables": 0}
MACHINE = {
    "proc/meminfo": "".join(f"{key}: {gib << 20} kB\n" for key, gib in MEMINFO.items()),
    "proc/vmstat": "pswpin 10\npswpout 20\nworkingset_refault_file 30\n",
    "proc/self/cgroup": "0::/\n",
}


def read(root, files=(), page_bytes=4096):
    for name, text in (MACHINE | dict(files)).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return LinuxReader(root, page_bytes).read()


def v2(folder, maximum="max", high="max", used=0, cache=0):
    stat = f"anon 1\ninactive_file {cache}\nactive_file 0\n"
    files = {"max": maximum, "high": high, "current": used, "stat": stat}
    return {f"sys/fs/cgroup/{folder}/memory.{name}": text for name, text in files.items()}


def test_room_is_memavailable_and_never_free_swap(tmp_path):
    levels, _ = read(tmp_path)
    assert levels.free_bytes + levels.cache_bytes == 10 * GIB
    assert (levels.swap_used_bytes, levels.wired_bytes) == (5 * GIB, GIB)


def test_counters_use_the_machines_page_size_and_psi_may_be_absent(tmp_path):
    _, totals = read(tmp_path, page_bytes=65536)
    assert (totals.swap_out_bytes, totals.refault_bytes, totals.stall_s) == (20 << 16, 30 << 16, 0)
    psi = "some avg10=0.00 avg60=0.00 avg300=0.00 total=2500000\nfull avg10=0.00 total=1\n"
    assert read(tmp_path, {"proc/pressure/memory": psi})[1].stall_s == 2.5


def test_the_lowest_limit_of_a_cgroups_ancestors_binds(tmp_path):
    files = {"proc/self/cgroup": "0::/a/b/c\n"} | v2("a/b/c") | v2("a/b", maximum=8 * GIB)
    levels, _ = read(tmp_path, files | v2("a", high=4 * GIB, used=GIB))
    assert (levels.total_bytes, levels.free_bytes, levels.wired_bytes) == (4 * GIB, 3 * GIB, 0)


def test_a_container_full_of_page_cache_has_room(tmp_path):
    levels, _ = read(tmp_path, v2(".", maximum=4 * GIB, used=4 * GIB, cache=3 * GIB))
    assert (levels.free_bytes, levels.cache_bytes) == (0, 3 * GIB)


@pytest.mark.parametrize(("limit", "total"), [(2 * GIB, 2 * GIB), (2**63 - 4096, 16 * GIB)])
def test_cgroup_v1(tmp_path, limit, total):
    files = {
        "proc/self/cgroup": "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": limit,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": GIB,
        "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 5\ntotal_active_file 0\n",
    }
    assert read(tmp_path, files)[0].total_bytes == total


@pytest.mark.skipif(sys.platform != "linux", reason="reads this machine's /proc")
def test_a_real_footprint_separates_mapped_from_anonymous_memory(tmp_path):
    sensor = Sensor()
    (tmp_path / "weights").write_bytes(b"w" * 64 * MIB)
    before = sensor.footprint(os.getpid(), 0)
    with (tmp_path / "weights").open("rb") as file:
        weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    cache = mmap.mmap(-1, 32 * MIB, flags=mmap.MAP_PRIVATE)
    cache[::4096] = weights[::8192]
    weights[::4096]
    after = sensor.footprint(os.getpid(), 0)
    assert (after.mapped_bytes - before.mapped_bytes) / MIB == pytest.approx(64, abs=4)
    assert (after.anonymous_bytes - before.anonymous_bytes) / MIB == pytest.approx(32, abs=4)
    assert sensor.sample({}, 0).room_bytes > 0
