"""The two small models that stand in for a real generator and judge."""

from pathlib import Path

import platformdirs
from filelock import FileLock
from huggingface_hub import snapshot_download
from rich.console import Console

from scheduler.demo.convert import CHECKPOINT_FILES, convert

LARGER = "SmolLM2-360M-Instruct"
SMALLER = "SmolLM2-135M-Instruct"
CONVERSION_VERSION = 1


def checkpoint(name: str) -> Path:
    return Path(snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=CHECKPOINT_FILES))


def standin(name: str) -> Path:
    """The model's GGUF file, downloaded and converted on first use."""
    folder = platformdirs.user_cache_path("hotseat") / f"standins-v{CONVERSION_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{name}-Q8_0.gguf"
    with FileLock(folder / "lock"):
        if not target.exists():
            console = Console(stderr=True)
            console.print(f"Downloading {name} from Hugging Face (first run only)")
            source, partial = checkpoint(name), target.with_suffix(".partial")
            console.print(f"Converting {name} to GGUF")
            with console.status("Quantising"):
                convert(source, partial)
            partial.rename(target)
    return target
