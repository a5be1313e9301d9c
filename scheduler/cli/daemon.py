"""Commands that work on the daemon's own settings and files."""

from pathlib import Path

from scheduler.cli.common import AsJson, Config, show
from scheduler.units import size


def serve(*, log: Path | None = None, config: Config = None) -> None:
    """Run the daemon until it gets SIGTERM or Ctrl-C.

    Parameters
    ----------
    log
        Write to this file, which is rotated, in place of standard error.
    """
    from scheduler.daemon.process import logs

    if log:
        logs.to_file(log)  # first, so that it holds whatever stops the start
    from scheduler.api import server
    from scheduler.settings import load_settings

    server.serve(load_settings(config))


def purge(*, config: Config = None, as_json: AsJson = False) -> None:
    """Delete every prefix snapshot. Safe while the daemon runs."""
    from scheduler.settings import load_settings

    count, size_bytes = load_settings(config).snapshot_folder().purge()
    show(
        {"snapshots": count, "size_bytes": size_bytes},
        as_json,
        f"Deleted {count} snapshots, {size(size_bytes)}.",
    )
