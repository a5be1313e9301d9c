"""Fetches `hf:OWNER/REPOSITORY/FILE`. An interrupted download goes on where it stopped.

The hub client's own cache starts such a download again, so only its transfer is used.
"""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from scheduler.engines.child.messages import Downloading
from scheduler.errors import Fault, HotseatError

SHA256_DIGITS = 64


def downloaded(source: str) -> Path | None:
    """Asks nothing of the network. A copy in Hugging Face's own cache will do."""
    cached = try_to_load_from_cache(*_parts(source))
    path = Path(cached) if isinstance(cached, str) else _target(source)
    return path if path.exists() else None


def download(source: str, on_progress: Callable[[Downloading], None]) -> Path:
    target = _target(source)
    try:
        if not downloaded(source):
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_name(f"{target.name}.lock")):
                if not target.exists():
                    _fetch(hf_hub_url(*_parts(source)), target, on_progress)
        return downloaded(source) or target
    except Exception as error:  # the client raises its own errors, its transport's and the system's
        reason = " ".join(str(error).split())[:300]
        raise HotseatError(Fault.BAD_MODEL_FILE, f"cannot download {source}: {reason}") from None


def _parts(source: str) -> tuple[str, str]:
    owner, name, file = source.removeprefix("hf:").split("/", 2)
    return f"{owner}/{name}", file


def _target(source: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "hotseat", *_parts(source))


def _fetch(url: str, target: Path, on_progress: Callable[[Downloading], None]) -> None:
    class Progress(tqdm):  # type: ignore[type-arg]
        """Reports progress in place of drawing it."""

        def __init__(self, **options: Any) -> None:
            total, initial = options.get("total"), options.get("initial", 0)
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            on_progress(Downloading(int(self.n), int(self.total or 0)))

    remote = get_hf_file_metadata(url)
    version = hashlib.sha256(str(remote.etag).encode()).hexdigest()[:16]
    partial = target.with_name(f"{target.name}.{version}.partial")
    for other in target.parent.iterdir():
        if other != partial and other.name.rsplit(".", 2)[::2] == [target.name, "partial"]:
            other.unlink()
    with partial.open("ab") as file:
        http_get(
            url,
            file,
            resume_size=file.tell(),
            headers=build_hf_headers(),
            expected_size=remote.size,
            tqdm_class=Progress,
        )
    if remote.etag and len(remote.etag) == SHA256_DIGITS:  # as the hub names its large files
        with partial.open("rb") as whole:
            if hashlib.file_digest(whole, "sha256").hexdigest() != remote.etag:
                partial.unlink()
                raise ValueError("its checksum is wrong; the next request starts afresh")
    partial.rename(target)
