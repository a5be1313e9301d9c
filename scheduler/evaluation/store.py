"""Answers that earlier runs got, by a hash of what was asked. It holds no row's text."""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from scheduler.aliases import T
from scheduler.daemon.storage.database import Database
from scheduler.errors import Fault, HotseatError

FILE_NAME = "evals.db"
MIGRATIONS = ("CREATE TABLE answers (key TEXT PRIMARY KEY, expires_at_s REAL, answer TEXT)",)
PRAGMAS = (
    "PRAGMA auto_vacuum=FULL; PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=NORMAL; "
    "PRAGMA secure_delete=ON; PRAGMA busy_timeout=30000;"
)


def key_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


class AnswerStore:
    """Keeps answers between runs. Threads may share it."""

    def __init__(self, state_dir: Path) -> None:
        self._path, self._lock = state_dir / FILE_NAME, threading.Lock()
        try:
            self._path.touch(mode=0o600)
        except OSError as error:
            raise HotseatError(Fault.STORAGE, f"Cannot use {self._path}: {error}.") from None
        self._database = Database(self._path, MIGRATIONS, PRAGMAS)
        self._run(
            lambda db: db.execute("DELETE FROM answers WHERE expires_at_s < ?", [time.time()])
        )

    def get(self, key: str) -> Any:
        query = "SELECT answer FROM answers WHERE key = ?"
        found = self._run(lambda db: db.execute(query, [key]).fetchone())
        return found and json.loads(found[0])

    def put(self, key: str, answer: Any, keep_s: float) -> None:
        row = key, time.time() + keep_s, json.dumps(answer)
        self._run(lambda db: db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", row))

    def forget(self, keys: Iterable[str]) -> None:
        self._run(lambda db: db.executemany("DELETE FROM answers WHERE key = ?", zip(keys)))

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            return self._database.now(work)
