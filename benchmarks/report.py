"""`hotseat report` over a month of a made-up, busy agent, and the size of that history."""

import argparse
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.workloads import timed
from scheduler.daemon.storage import history, summaries
from tests.support.daemons import command, fake_settings
from tests.support.past import write_past

RUNS = 5


def measure(folder, days):
    config, state = fake_settings(folder), folder / "state"
    write_past(state, days * 24)
    print(f"history: {(state / history.FILE_NAME).stat().st_size / 1e6:.0f} MB")
    with closing(sqlite3.connect(state / history.FILE_NAME)) as database:
        for table, most in (history.MOST_ROWS | summaries.MOST_ROWS).items():
            [rows] = database.execute(f"SELECT count(*) FROM {table}").fetchone()
            print(f"  {table}: {rows:,} of {most:,} rows")
    for since in ("24h", f"{days}d"):
        report = json.loads(command(config, "report", "--since", since, "--json").stdout)
        times_s = [timed(command, config, "report", "--since", since) for _ in range(RUNS)]
        print(
            f"--since {since}: {median(times_s):.1f} s (median of {RUNS}), a page of "
            f"{Path(report['page']).stat().st_size / 1e6:.2f} MB, {report['jobs']:,} jobs and "
            f"{report['switches']:,} switches in "
            f"{(report['until_s'] - report['since_s']) / 86400:.1f} days"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args().days)
