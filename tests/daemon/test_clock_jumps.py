import os
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from scheduler.launch import launch
from tests.support.clocks import WallClock, library
from tests.support.daemons import FAKE, chat, fake_settings, noul, set_memory, until
from tests.support.lasting import all_ended, listing, submit

YEAR_S = 365 * 24 * 3600
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (library() or os.environ.get("CI")), reason="needs libfaketime"
)


def has_stored(folder, job):
    with closing(sqlite3.connect(folder / "state/history.db")) as history:
        return history.execute("SELECT 1 FROM events WHERE job = ?", [job]).fetchone()


@pytest.mark.parametrize("offset_s", [-YEAR_S, 10 * YEAR_S])
def test_sampling_and_housekeeping_go_on_and_no_result_ages(folder, offset_s):
    clock = WallClock(folder)
    set_memory(folder)
    with launch(fake_settings(folder), clock.command(FAKE[-1])) as daemon:
        submit(daemon, [noul()])
        ended = all_ended(daemon)
        clock.move(offset_s)
        until(lambda: abs(daemon.client.chat(chat())["created"] - time.time() - offset_s) < 60)
        job = daemon.client.judge(noul())["hotseat"]["job"]
        until(lambda: has_stored(folder, job))
        set_memory(folder, free_bytes=7 << 30)
        until(lambda: daemon.client.status()["memory"]["free_bytes"] == 7 << 30)
        assert listing(daemon)["jobs"] == ended
