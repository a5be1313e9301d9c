"""The daemon's log: where it goes, and what stays out of it."""

import logging
import os
import traceback
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from scheduler.errors import cannot_start
from scheduler.units import MIB

FILE_BYTES = 4 * MIB
OLDER_FILES = 2

log = logging.getLogger(__name__)


class TextFreeFormatter(logging.Formatter):
    """An exception's text may quote a request, and asyncio repeats it after a first line."""

    def format(self, record: logging.LogRecord) -> str:
        if record.exc_info:
            _, error, frames = record.exc_info
            summary = record.getMessage().partition("\n")[0]
            text = f"{summary}: {type(error).__name__}\n{''.join(traceback.format_tb(frames))}"
            quiet = {"msg": text.rstrip(), "args": None, "exc_info": None, "exc_text": None}
            record = logging.makeLogRecord(vars(record) | quiet)
        return super().format(record)


class LogFile(RotatingFileHandler):
    """Takes standard error with it, so that a failure to start is kept, and bounded too."""

    def _open(self) -> TextIOWrapper:
        stream = super()._open()
        os.fchmod(stream.fileno(), 0o600)
        os.dup2(stream.fileno(), 2)
        return stream


def to_stderr() -> None:
    """Does nothing after `to_file`."""
    _install(logging.StreamHandler())


def to_file(path: Path) -> None:
    os.umask(0o077)
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)
        _install(LogFile(path, "a", FILE_BYTES, OLDER_FILES, "utf-8", errors="backslashreplace"))
    except OSError as error:
        raise cannot_start(f"Cannot write the log {path}: {error}.") from None
    # Only a record makes the file rotate, and a daemon that keeps failing to start has no other.
    log.info("starting as process %d", os.getpid())


def _install(handler: logging.Handler) -> None:
    handler.setFormatter(TextFreeFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("scheduler").setLevel(logging.INFO)
