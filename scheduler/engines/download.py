"""Fetches `hf:OWNER/REPOSITORY/FILE`. An interrupted download goes on where it stopped.

The hub client's own cache starts such a download again, so only its transfer is used.
"""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import (
    HfFileMetadata,
    constants,
    get_hf_file_metadata,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from scheduler.engines.child.messages import Downloading
from scheduler.engines.shards import shard_names
from scheduler.errors import Fault, HotseatError

SHA256_DIGITS = 64


def downloaded(source: str) -> Path | None:
    """Asks nothing of the network. A copy in Hugging Face's own cache will do.

    llama.cpp is given a split model's first shard, and looks for the others beside it.
    """
    shards = shard_names(source)
    cached = [try_to_load_from_cache(*_parts(shard)) for shard in shards]
    in_cache = [Path(path) for path in cached if isinstance(path, str)]
    for paths in (in_cache, list(map(_target, shards))):
        if len(paths) == len(shards) and all(path.exists() for path in paths):
            return paths[0]
    return None


def download(source: str, on_progress: Callable[[Downloading], None]) -> Path:
    shards = shard_names(source)
    first = _target(shards[0])
    try:
        if not downloaded(source):
            first.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(first.with_name(f"{first.name}.lock")):
                _fetch_all([shard for shard in shards if not _target(shard).exists()], on_progress)
        return downloaded(source) or first
    except Exception as error:  # the client raises its own errors, its transport's and the system's
        reason = " ".join(str(error).split())[:300]
        raise HotseatError(Fault.BAD_MODEL_FILE, f"cannot download {source}: {reason}") from None


def _fetch_all(shards: list[str], on_progress: Callable[[Downloading], None]) -> None:
    """Every shard is looked up first, so that a missing one fails before any is fetched."""
    remotes = {shard: get_hf_file_metadata(hf_hub_url(*_parts(shard))) for shard in shards}
    before_bytes, total_bytes = 0, sum(remote.size or 0 for remote in remotes.values())

    def report(done_bytes: int) -> None:
        on_progress(Downloading(before_bytes + done_bytes, total_bytes))

    for shard, remote in remotes.items():
        _fetch(hf_hub_url(*_parts(shard)), remote, _target(shard), report)
        before_bytes += remote.size or 0


def _parts(source: str) -> tuple[str, str]:
    owner, name, file = source.removeprefix("hf:").split("/", 2)
    return f"{owner}/{name}", file


def _target(source: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "hotseat", *_parts(source))


def _fetch(
    url: str, remote: HfFileMetadata, target: Path, on_progress: Callable[[int], None]
) -> None:
    class Progress(tqdm):  # type: ignore[type-arg]
        """Reports progress in place of drawing it."""

        def __init__(self, **options: Any) -> None:
            total, initial = options.get("total"), options.get("initial", 0)
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            on_progress(int(self.n))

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
