"""The folders that macOS keeps from a launchd agent, though a terminal may read them."""

import sys
from collections.abc import Iterator
from pathlib import Path

import scheduler
from scheduler.settings import Settings

GUARDED_IN_HOME = {
    "Desktop": "Desktop",
    "Documents": "Documents",
    "Downloads": "Downloads",
    "Library/Mobile Documents": "iCloud Drive",
    "Library/CloudStorage": "a cloud drive",
}
VOLUMES = Path("/Volumes")


def why_denied(settings: Settings, config: Path) -> str | None:
    """What the service would be denied, and what to do about it."""
    lines = {}
    for what, path, mend in _needs(settings, config):
        if what not in lines and (place := guarded_place(path)):
            lines[what] = f"\n  {what}, {path}, is in {place}. {mend}"
    if not lines:
        return None
    return (
        f"macOS will deny these to the service:{''.join(lines.values())}\n"
        f"Or give {Path(sys.executable).resolve()} Full Disk Access in System Settings, under "
        "Privacy & Security, and run `hotseat service install --access-granted`."
    )


def guarded_place(path: Path) -> str | None:
    """A link counts both where it is and where it leads. A Mac's disk ignores letter case."""
    home = Path.home().resolve()
    guarded = {str(home / folder).casefold(): name for folder, name in GUARDED_IN_HOME.items()}
    for end in (part.resolve() for part in (path, *path.parents)):
        for folder in (end, *end.parents):
            if name := guarded.get(str(folder).casefold()):
                return name
            if folder.parent == VOLUMES:
                return f"the volume {folder.name}"
    return None


def _needs(settings: Settings, config: Path) -> Iterator[tuple[str, Path, str]]:
    for path in (Path(sys.executable), Path(scheduler.__file__).parent):
        yield "hotseat itself", path, "Install it in another folder, such as ~/hotseat."
    yield "The settings file", config, "Move it."
    yield "The state folder", settings.state_dir, "Set `state_dir`."
    yield "The socket", settings.socket, "Set `socket`."
    for name, model in settings.models.items():
        if model.hub_source:
            # Late, as the cache's place is read from the service's variables on import.
            from huggingface_hub.constants import HF_ASSETS_CACHE

            from scheduler.engines.download import downloaded

            path = downloaded(model.hub_source) or Path(HF_ASSETS_CACHE)
            yield f"The model {name}", path, "Set HF_HOME to another folder."
        elif source := model.model_dump().get("source"):
            yield f"The model {name}", Path(source), "Move it, and correct `source`."
