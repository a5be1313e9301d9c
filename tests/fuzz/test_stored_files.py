"""The daemon's own files, and the kernel's, after any damage."""

import asyncio
import json
import math
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.api.http import dump
from scheduler.core.tasks import Priority, Task
from scheduler.daemon.storage import profile
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.jobtypes import JobLine, JobState, Selection, Submission
from scheduler.daemon.storage.lessons import LessonStore
from scheduler.errors import Fault, HotseatError
from scheduler.memory.linux import LinuxReader
from scheduler.memory.macos import MacReader
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor
from scheduler.simulation.costs import load_profile
from tests.support.fuzz import LESSON, altered, damaged, quick
from tests.support.m1 import M1

MEASURED = {
    "identity": "i",
    "context": 512,
    "cold_load_s": 2,
    "no_cold_load_because": None,
    "load_s": 1,
    "unload_s": 0,
    "footprint": {"mapped_bytes": 1, "anonymous_bytes": 1, "source": "s"},
    "prefill_tokens_per_s": 100,
    "decode_tokens_per_s": 10,
}
PROFILE = {
    "version": 2,
    "measured_at_s": 1,
    "generator": "g",
    "judge": "j",
    "models": {"g": MEASURED, "j": dict(MEASURED)},
    "unmeasured": {},
}
MEMINFO = "MemTotal MemFree MemAvailable SwapTotal SwapFree Unevictable SUnreclaim KernelStack"
KERNEL = {
    "proc/meminfo": "".join(f"{key}: 4096 kB\n" for key in (*MEMINFO.split(), "PageTables")),
    "proc/vmstat": "pswpin 10\npswpout 20\nworkingset_refault_file 30\n",
    "proc/pressure/memory": "some avg10=0.00 total=25\n",
    "proc/self/cgroup": "0::/\n",
    "proc/1/status": "RssAnon: 1 kB\nRssFile: 1 kB\nRssShmem: 0 kB\nVmSwap: 0 kB\n",
    "sys/fs/cgroup/memory.max": "1048576\n",
    "sys/fs/cgroup/memory.high": "max\n",
    "sys/fs/cgroup/memory.current": "4096\n",
    "sys/fs/cgroup/memory.stat": "inactive_file 1\nactive_file 1\n",
}


def versions(document):
    return altered(document).map(lambda one: json.dumps(one).encode()) | damaged(dump(document))


@quick(300)
@given(versions(LESSON))
def test_lessons(module_folder, data):
    (module_folder / "lessons").mkdir(exist_ok=True)
    (module_folder / "lessons/spam.json").write_bytes(data)
    lessons = LessonStore(module_folder)
    assert len(lessons.by_name) + len(lessons.unreadable) == 1
    for taught in lessons.by_name.values():
        assert math.isclose(sum(taught.generator.calibration.apply([1e-9, 1 - 1e-9])), 1)


@quick(300)
@given(versions(PROFILE))
def test_profiles(module_folder, data):
    (path := module_folder / profile.FILE_NAME).write_bytes(data)
    for costs in profile.profiled_costs(module_folder).values():
        assert 0 < costs.run_s(Task(1, "", "g", Priority.NORMAL, prompt_tokens=9)) < math.inf
    with suppress(HotseatError):
        assert load_profile(str(path)).switch_s("g", "j") > 0


def stored_jobs():
    async def fill():
        submissions = [Submission(n, Priority.NORMAL, b'{"state": "%d"}' % n) for n in range(6)]
        for job in (await store.add("b", submissions))[:3]:
            await store.end(job, JobState.DONE, b'{"result": {}}')

    with TemporaryDirectory() as folder, closing(store := JobStore(Path(folder))):
        asyncio.run(fill())
        return Path(folder, "jobs.db").read_bytes()


@pytest.fixture(scope="module")
def damaged_jobs():
    return damaged(stored_jobs())


@quick(200)
@given(st.data())
def test_lasting_jobs(module_folder, damaged_jobs, data):
    async def use(store):
        for job in await store.waiting(JobLine("auto", Priority.NORMAL, False), 10, 1000):
            assert not job.is_intact or job.request.startswith(b'{"state": ')
        assert dump([await store.page(Selection(), 0, 10), await store.counts(Selection())])

    (module_folder / "jobs.db").write_bytes(written := data.draw(damaged_jobs))
    try:
        with closing(JobStore(module_folder)) as store:
            asyncio.run(use(store))
    except HotseatError as error:
        assert error.fault in (Fault.STORAGE, Fault.CANNOT_START)
        assert (module_folder / "jobs.db").read_bytes() == written


def check(sensor):
    with suppress(*SENSOR_ERRORS):
        assert all(math.isfinite(sensor.sample({}, now_s).room_bytes) for now_s in (0, 1))
    footprint = sensor.footprint(1, 0)
    assert footprint is None or isinstance(footprint.total_bytes, int)


@quick(200)
@given(st.sampled_from(sorted(KERNEL)), st.data())
def test_linuxs_counters(module_folder, victim, data):
    for name, text in KERNEL.items():
        (path := module_folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.draw(damaged(text.encode())) if name == victim else text.encode())
    check(Sensor(lambda: LinuxReader(module_folder)))


@quick(100)
@given(st.dictionaries(st.sampled_from(sorted(M1().sysctls)), st.binary(max_size=32)), st.data())
def test_macoss_counters(sysctls, data):
    kernel = M1(**sysctls)
    statistics, usage = (data.draw(damaged(one)) for one in (M1().vm_statistics(), M1().rusage(1)))
    kernel.vm_statistics, kernel.rusage = lambda: statistics, lambda pid: usage
    check(Sensor(lambda: MacReader(kernel)))
