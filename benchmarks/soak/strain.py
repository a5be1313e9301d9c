"""Made-up memory trouble. Run as a script, this is the daemon with a reader that adds it."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from scheduler.memory.sample import Footprint, Levels, Paging
from scheduler.memory.sensor import Sensor, system_reader


class Strain:
    """A file through which the soak tells the daemon's reader what to add."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "strain.json"

    @contextmanager
    def made_up(self, **amounts: int) -> Iterator[None]:
        self._file.with_suffix(".next").write_text(json.dumps(amounts))
        self._file.with_suffix(".next").replace(self._file)
        yield
        self._file.unlink()

    def amounts(self) -> dict[str, int]:
        try:
            return json.loads(self._file.read_text())
        except FileNotFoundError:
            return {}


class StrainedReader:
    """The machine's own readings, plus what is made up."""

    def __init__(self, strain: Strain) -> None:
        self._strain, self._real = strain, system_reader()
        self._swapped_bytes, self._stall_s, self._read_at_s = 0.0, 0.0, time.monotonic()

    def read(self) -> tuple[Levels, Paging]:
        (levels, paging), amounts = self._real.read(), self._strain.amounts()
        elapsed_s, self._read_at_s = time.monotonic() - self._read_at_s, time.monotonic()
        if "room_bytes" in amounts:
            levels = replace(levels, free_bytes=amounts["room_bytes"], cache_bytes=0)
            self._swapped_bytes += amounts["swap_bytes_per_s"] * elapsed_s
            self._stall_s += elapsed_s / 2
        return levels, replace(
            paging,
            swap_in_bytes=paging.swap_in_bytes + self._swapped_bytes,
            swap_out_bytes=paging.swap_out_bytes + self._swapped_bytes,
            stall_s=paging.stall_s + self._stall_s,
        )

    def footprint(self, pid: int, weights_bytes: int) -> Footprint:
        held = self._real.footprint(pid, weights_bytes)
        more_bytes = self._strain.amounts().get("more_held_bytes", 0)
        return replace(held, anonymous_bytes=held.anonymous_bytes + more_bytes)


if __name__ == "__main__":
    from scheduler.api.server import serve
    from scheduler.settings import load_settings

    config = Path(sys.argv[-1])
    serve(load_settings(config), partial(Sensor, partial(StrainedReader, Strain(config.parent))))
