"""Reads and writes whole files."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from scheduler.errors import invalid


def write_atomically(path: Path, text: str) -> None:
    """A crash leaves the old file or the new one. Only its owner can read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False, suffix=".partial") as file:
        try:
            file.write(text.encode())
            file.flush()
            os.fsync(file)
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise invalid(f"Cannot read {path}: {error}.") from None
