"""What /api/tags and /api/show say about a model."""

import re
from collections.abc import Mapping
from typing import Any

from scheduler.units import MIB

RUNNER_BYTES = 64 * MIB
BUFFERS_SHARE = 0.05
CACHE_BYTES_PER_VALUE = 2


def is_cloud(name: str, tag: Mapping[str, Any] | None) -> bool:
    return bool(tag and tag.get("remote_host")) or name.endswith((":cloud", "-cloud"))


def embeds(shown: Mapping[str, Any]) -> bool:
    capabilities = shown.get("capabilities") or ()
    return "embedding" in capabilities and "completion" not in capabilities


def weights_path(shown: Mapping[str, Any]) -> str | None:
    found = re.search(r"^FROM (/.*)$", shown.get("modelfile", ""), re.MULTILINE)
    return found[1] if found else None


def own_context(shown: Mapping[str, Any]) -> int:
    """The `num_ctx` of its Modelfile, or 0."""
    found = re.search(r"^num_ctx\s+(\d{1,9})", shown.get("parameters", ""), re.MULTILINE)
    return int(found[1]) if found else 0


def _shape(shown: Mapping[str, Any]) -> dict[str, int]:
    """These come from the model's file. A fact that is not a single size counts as 0."""
    facts = shown.get("model_info") or {}
    prefix = f"{facts.get('general.architecture')}."
    return {
        key.removeprefix(prefix): fact if isinstance(fact, int) and 0 < fact < 1 << 32 else 0
        for key, fact in facts.items()
        if key.startswith(prefix)
    }


def usable_context(shown: Mapping[str, Any], wanted: int) -> int:
    return min(wanted, _shape(shown).get("context_length") or wanted)


def estimate_bytes(shown: Mapping[str, Any], file_bytes: int, context: int) -> int:
    """The cache is counted only for plain attention: other kinds keep a small part of that."""
    shape, cache_bytes = _shape(shown), 0
    keys = ("block_count", "embedding_length", "attention.head_count", "attention.head_count_kv")
    sizes = [size for key in keys if (size := shape.get(key))]
    is_plain = not any("sliding" in key or key.startswith("ssm.") for key in shape)
    if is_plain and len(sizes) == len(keys):
        layers, width, heads, shared_heads = sizes
        head = shape.get("attention.key_length") or width // heads
        cache_bytes = 2 * layers * shared_heads * head * context * CACHE_BYTES_PER_VALUE
    return int(file_bytes * (1 + BUFFERS_SHARE)) + cache_bytes + RUNNER_BYTES
