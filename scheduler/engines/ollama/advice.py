"""What `doctor` says of the memory of a model in Ollama."""

import sys
from collections.abc import Iterator

from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.ollama.processes import CACHE_VARIABLE
from scheduler.engines.ollama.sizing import USUAL_CACHE_BYTES, RunnerKind
from scheduler.units import MIB, size

BOUND_MIB = 1024

MLX = (
    "It runs in Ollama's MLX runner, which keeps all of its weights in memory, and adds a prompt "
    f"cache of up to {size(USUAL_CACHE_BYTES)} that no setting bounds. Ollama does not show its "
    "vocabulary, so in a judged text hotseat breaks whatever looks like a control token. A GGUF "
    "version of the model avoids all this."
)
UNSEEN = (
    "Its runner cannot be seen, as when Ollama is in a container or is another user's. So its "
    "memory is a guess, and it is kept alone. If you know the most that it holds, with its prompt "
    "cache, state that as its `footprint`."
)
HIDDEN_BOUND = (
    "Ollama's environment cannot be read from here, so hotseat will not see the bound: add it to "
    "the model's size, and state the sum as its `footprint`."
)


def on_memory(
    inventory: Inventory, details: ModelDetails, is_stated: bool, is_cache_too_large: bool
) -> Iterator[str]:
    runner = inventory.runners.get(details.weights)
    limit_bytes = inventory.prompt_cache_bytes(details)
    if runner and not inventory.footprint(runner).is_measured and not is_stated:
        yield UNSEEN
    if inventory.kind_of(details) is RunnerKind.MLX:
        yield MLX
    elif is_cache_too_large and limit_bytes is None:
        yield f"{bounding_the_cache(USUAL_CACHE_BYTES)} {HIDDEN_BOUND}"
    elif is_cache_too_large and limit_bytes and limit_bytes > BOUND_MIB * MIB:
        yield bounding_the_cache(limit_bytes)


def bounding_the_cache(limit_bytes: int, platform: str = sys.platform) -> str:
    lead = (
        f"Ollama lets its prompt cache grow to {size(limit_bytes)}, which this machine cannot "
        f"spare. To bound it at {BOUND_MIB} MiB:"
    )
    setting = f"{CACHE_VARIABLE}={BOUND_MIB}"
    if platform != "darwin":
        return (
            f"{lead} run `sudo systemctl edit ollama`, add `Environment={setting}` under "
            "`[Service]`, and run `sudo systemctl restart ollama`."
        )
    return (
        f"{lead} for the app, run `launchctl setenv {CACHE_VARIABLE} {BOUND_MIB}`, and quit and "
        "reopen it; repeat that after a restart of the Mac. For Homebrew's service, add the line "
        f"`{setting}` to ~/.homebrew/services/ollama.env, and run `brew services restart ollama`."
    )
