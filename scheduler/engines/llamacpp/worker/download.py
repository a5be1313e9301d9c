"""Fetches `hf:OWNER/REPOSITORY/FILE` into Hugging Face's cache."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from scheduler.engines.llamacpp.messages import Downloading
from scheduler.errors import Fault, HotseatError


def download(source: str, on_progress: Callable[[Downloading], None]) -> Path:
    """A file that is already there is used without asking the network."""
    owner, name, file = source.removeprefix("hf:").split("/", 2)

    class Progress(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            total, initial = options.get("total"), options.get("initial", 0)
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            on_progress(Downloading(int(self.n), int(self.total or 0)))

    try:
        cached = try_to_load_from_cache(f"{owner}/{name}", file)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(f"{owner}/{name}", file, tqdm_class=Progress))
    except Exception as error:  # the client raises its own errors, its transport's and the system's
        reason = " ".join(str(error).split())[:300]
        raise HotseatError(Fault.BAD_MODEL_FILE, f"cannot download {source}: {reason}") from None
