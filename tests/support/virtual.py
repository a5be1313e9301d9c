"""The whole daemon in this process, on a virtual clock, with an engine that only takes time.

The engine is a row of the real table. An `async def` test runs on this clock: see conftest.py.
"""

import asyncio
import selectors
from concurrent.futures import Executor, Future
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import httpx

from scheduler.api import systemone
from scheduler.api.app import make_app
from scheduler.client import error_in
from scheduler.core.models import ModelKind
from scheduler.core.tasks import Usage
from scheduler.daemon import clock
from scheduler.daemon.daemon import Daemon
from scheduler.daemon.storage import database
from scheduler.engines.protocol import Driver, Engine
from scheduler.engines.settings import ModelSettings
from scheduler.engines.table import ENGINES, EngineRow
from scheduler.engines.work import Suspended
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint, Levels, Paging
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings
from scheduler.units import GIB
from tests.support.fake_worker import Steering

LOAD_S, UNLOAD_S, STEP_S = 2, 0.1, 0.01
LONGEST_TEST_S = 3600


class AtOnce(Executor):
    """In place of a thread, past whose work the clock would jump."""

    def __init__(self, *_):
        pass

    def submit(self, work, *arguments):
        future = Future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class VirtualLoop(asyncio.SelectorEventLoop):
    """Where a real loop would wait for its next timer, this one moves its clock."""

    def __init__(self):
        self.now_s, loop = 0.0, self

        class Jumping(selectors.SelectSelector):
            def select(self, timeout):
                loop.now_s += timeout
                return []

        super().__init__(Jumping())

    def time(self):
        return self.now_s

    def run_in_executor(self, executor, work, *arguments):
        return super().run_in_executor(AtOnce(), work, *arguments)


def run_virtually(test):
    row = EngineRow(f"{__name__}:VirtualEngine", VirtualSettings, 255, 16, can_pause=True)
    with (
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
        patch.object(clock, "time", SimpleNamespace(monotonic=runner.get_loop().time)),
        patch.object(database, "ThreadPoolExecutor", AtOnce),
        patch.dict(ENGINES, virtual=row),
    ):
        runner.run(asyncio.wait_for(test, LONGEST_TEST_S))


def now_s():
    return asyncio.get_running_loop().time()


class VirtualSettings(ModelSettings):
    load_s: float = LOAD_S


class VirtualEngine(Engine):
    def driver(self, name, settings):
        return VirtualDriver(name, settings)

    async def close(self):
        pass


class VirtualDriver(Driver):
    """`faults` maps `prepare`, `load` or `unload` to the error that it raises."""

    def __init__(self, name, settings):
        super().__init__(name, settings)
        self.faults, self.calls, self.loads = {}, [], 0
        self.fingerprint, self.template_tokens = "", 0
        self._on_lost, self._orders = None, {}

    def _fail_if_told(self, step):
        if step in self.faults:
            raise self.faults[step]

    async def prepare(self):
        self._fail_if_told("prepare")
        return self._facts(GIB, ModelKind.GENERATES, fingerprint=self.fingerprint)

    def check(self, work):
        pass

    async def load(self, on_lost):
        self.loads += 1
        await asyncio.sleep(self.settings.load_s)
        self._fail_if_told("load")
        self._on_lost = on_lost
        return self.settings.load_s

    async def unload(self):
        await asyncio.sleep(UNLOAD_S)
        self._fail_if_told("unload")
        self._on_lost = None
        for orders in self._orders.values():
            orders.put_nowait("stop")

    def footprint(self):
        return self._on_lost and Footprint(0, GIB, "virtual")

    def run(self, call):
        self.calls.append(call)
        self._orders[call.id] = asyncio.Queue()
        return self._steps(Steering(self.name, call.work), self._orders[call.id])

    async def _steps(self, steering, orders):
        if steering.dies:
            error = HotseatError(Fault.WORKER_DIED, f"{self.name} died.")
            on_lost, self._on_lost = self._on_lost, None
            on_lost(error)
            raise error
        order = await orders.get() if steering.hangs else None
        for done in range(1, steering.steps + 1):
            while not orders.empty() and order != "stop":
                if (order := orders.get_nowait()) == "pause":
                    yield Suspended()
                    order = await orders.get()
            if order == "stop":
                raise HotseatError(Fault.CANCELLED, "Cancelled.")
            await asyncio.sleep(STEP_S)
            step = steering.step(done, done * STEP_S)
            yield replace(step, usage=step.usage + Usage(reused_tokens=self.template_tokens))
        yield steering.ending()

    def order(self, order):
        self._orders[order.call_id].put_nowait(order.what)

    def status(self):
        return {"pid": None, "device": "cpu"}

    def gpu_advice(self, has_metal):
        return ""


class VirtualDaemon:
    """Each request goes through the real routes, and starts at once. Cancelling it hangs up."""

    def __init__(self, daemon, http):
        self.parts, self._http, self.status = daemon, http, daemon.status
        self.drivers = {driver.name: driver for driver in daemon.engines.drivers}

    def request(self, method, path, body=None):
        async def send():
            response = await self._http.request(method, path, json=body)
            if response.is_error:
                raise error_in(response.json())
            return response.json()

        return asyncio.create_task(send())

    def judge(self, body):
        return self.request("POST", "/v1/systemone", body)

    def chat(self, body):
        return self.request("POST", "/v1/chat/completions", body)

    def loads(self):
        return {name: driver.loads for name, driver in self.drivers.items()}


@asynccontextmanager
async def virtual(folder, tables=(), **settings):
    """The generator is `gen` and the judge is `judge`. One of them is resident at a time."""
    tables = {"gen": {}, "judge": {}} | dict(tables)
    models = {name: {"engine": "virtual"} | table for name, table in tables.items()}
    usual = {"generator": "gen", "judge": "judge", "memory": {"residency": "one"}, "models": models}
    reader = SimpleNamespace(read=lambda: (Levels(16 * GIB, 8 * GIB, 0), Paging()))
    chosen = Settings(state_dir=folder, **usual | settings)
    daemon = Daemon(chosen, Sensor(lambda: reader), systemone.make_reply)
    transport = httpx.ASGITransport(make_app(daemon), client=None)
    daemon.start()
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        try:
            yield VirtualDaemon(daemon, http)
        finally:
            await daemon.stop_work()
            await daemon.close()


async def failure(request):
    try:
        result = await request
    except HotseatError as error:
        return error
    raise AssertionError(f"expected an error, got {result!r}")
