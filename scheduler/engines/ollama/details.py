"""What /api/tags and /api/show say about a model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from scheduler.engines.ollama.sizing import unread_bytes
from scheduler.engines.protocol import RUNNER_OPTIONS
from scheduler.units import MIB

RUNNER_BYTES = 64 * MIB
BUFFERS_SHARE = 0.05
CACHE_BYTES_PER_VALUE = 2
USUAL_CONTEXT = 4096  # Ollama's default, unless it is told otherwise or has a very large GPU


def is_cloud(name: str, tag: Mapping[str, Any] | None) -> bool:
    return bool(tag and tag.get("remote_host")) or name.endswith((":cloud", "-cloud"))


@dataclass(frozen=True, slots=True)
class ModelDetails:
    """The part of /api/show that hotseat uses."""

    digest: str
    path: str | None  # of its weights. A model that runs in MLX has none.
    variant: str  # its files and runner options. Models that differ in these cannot share a runner.
    own_context: int  # its Modelfile's `num_ctx`, or 0
    trained_context: int  # or 0
    capabilities: frozenset[str]
    is_mlx: bool
    cache_bytes_per_token: int
    unread_bytes: int

    @classmethod
    def of(cls, shown: Mapping[str, Any], digest: str) -> Self:
        shape, modelfile = _shape(shown), shown.get("modelfile", "")
        files = re.findall(r"^(?:FROM|ADAPTER|DRAFT) (/.*)$", modelfile, re.MULTILINE)
        parameters = dict(re.findall(r"^(\w+) +(\S+)$", shown.get("parameters", ""), re.MULTILINE))
        context = re.fullmatch(r"\d{1,9}", parameters.pop("num_ctx", ""))
        options = [(key, parameters[key]) for key in RUNNER_OPTIONS if key in parameters]
        is_mlx = (shown.get("details") or {}).get("format") == "safetensors"
        return cls(
            digest,
            path=files[0] if files and not is_mlx else None,
            variant=repr((files, options)),
            own_context=int(context[0]) if context else 0,
            trained_context=shape.get("context_length", 0),
            capabilities=frozenset(shown.get("capabilities") or ["completion"]),
            is_mlx=is_mlx,
            cache_bytes_per_token=_cache_bytes_per_token(shape),
            unread_bytes=0 if is_mlx else unread_bytes(shown.get("tensors") or ()),
        )

    @property
    def weights(self) -> str:
        """Ollama keeps at most one runner for each of these."""
        return self.path or self.digest

    @property
    def has_fixed_context(self) -> bool:
        """MLX takes any prompt, and is never reloaded for an option."""
        return not self.is_mlx

    @property
    def generates(self) -> bool:
        return "completion" in self.capabilities

    @property
    def embeds(self) -> bool:
        return "embedding" in self.capabilities and not self.generates

    @property
    def decides(self) -> bool:
        return "decision" in self.capabilities

    def usable_context(self, wanted: int) -> int:
        return min(wanted, self.trained_context or wanted)

    def weights_bytes(self, file_bytes: int) -> int:
        """What a runner that maps the model's files keeps of them in memory."""
        return max(0, file_bytes - self.unread_bytes)

    def estimate_bytes(self, file_bytes: int, context: int) -> int:
        cache_bytes = self.cache_bytes_per_token * self.usable_context(context)
        return int(file_bytes * (1 + BUFFERS_SHARE)) + cache_bytes + RUNNER_BYTES


def _shape(shown: Mapping[str, Any]) -> dict[str, int]:
    """These come from the model's file. A fact that is not a single size counts as 0."""
    facts = shown.get("model_info") or {}
    prefix = f"{facts.get('general.architecture')}."
    return {
        key.removeprefix(prefix): fact if isinstance(fact, int) and 0 < fact < 1 << 32 else 0
        for key, fact in facts.items()
        if key.startswith(prefix)
    }


def _cache_bytes_per_token(shape: Mapping[str, int]) -> int:
    """The cache is counted only for plain attention: other kinds keep a small part of that."""
    keys = ("block_count", "embedding_length", "attention.head_count", "attention.head_count_kv")
    sizes = [size for key in keys if (size := shape.get(key))]
    if len(sizes) < len(keys) or any("sliding" in key or key.startswith("ssm.") for key in shape):
        return 0
    layers, width, heads, shared_heads = sizes
    head = shape.get("attention.key_length") or width // heads
    return 2 * layers * shared_heads * head * CACHE_BYTES_PER_VALUE
