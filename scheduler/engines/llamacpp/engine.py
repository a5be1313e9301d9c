"""What the models in llama.cpp share: a pool of workers."""

import os
import sys
from functools import cached_property

from scheduler.engines.child.worker import WorkerPool
from scheduler.engines.llamacpp.driver import LlamaCppDriver
from scheduler.engines.llamacpp.settings import LlamaCppModelSettings
from scheduler.engines.protocol import Driver, Engine

WORKER_COMMAND = (sys.executable, "-P", "-m", "scheduler.engines.llamacpp.worker")
WORKER_VARIABLES = {
    # NumPy only does small sums here, and its idle threads would slow the start.
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Unless the user has set them. Both are for Linux, and mean nothing elsewhere.
WORKER_DEFAULTS = {
    # llama.cpp clears its whole cache at a load, which in small pages is half of the load's time.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # Threads that spin for long on one that has lost its core can be a hundred times slower.
    "GOMP_SPINCOUNT": "1000",
}


class LlamaCpp(Engine):
    """Runs each model in a worker process of its own."""

    @cached_property
    def workers(self) -> WorkerPool:
        return WorkerPool(
            WORKER_COMMAND, lambda: WORKER_DEFAULTS | dict(os.environ) | WORKER_VARIABLES
        )

    def driver(self, name: str, settings: LlamaCppModelSettings) -> Driver:
        return LlamaCppDriver(name, settings, self, self.workers)

    def keep_spare(self, keep: bool) -> None:
        self.workers.keep_spare(keep)

    async def close(self) -> None:
        await self.workers.close()
