"""Writes a file so that a crash leaves either the old one or the new one."""

import os
import tempfile
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    """Only its owner can read the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False, suffix=".partial") as file:
        try:
            file.write(text.encode())
            file.flush()
            os.fsync(file)
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
