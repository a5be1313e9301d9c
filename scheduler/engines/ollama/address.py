"""What hotseat writes into a request to Ollama, so that it reaches the runner that is loaded."""

import math
from dataclasses import dataclass

from scheduler.aliases import Json
from scheduler.engines.protocol import RUNNER_OPTIONS

# Ollama's own timer runs a little longer than ours, and only matters if hotseat is gone.
KEEP_ALIVE_MARGIN_S = 60


@dataclass(frozen=True, slots=True)
class Address:
    """One model's name in Ollama, and how its runner is loaded."""

    model: str
    options: Json
    context: int
    idle_s: float
    shift_reloads: bool

    @property
    def keep_alive(self) -> int:
        return -1 if self.idle_s == math.inf else int(self.idle_s + KEEP_ALIVE_MARGIN_S)

    def onto(self, body: Json) -> Json:
        """For Ollama's own format. Options that are not an object are left for it to refuse."""
        asked, ours = body.get("options"), dict(self.options)
        body = body | {"model": self.model, "keep_alive": self.keep_alive}
        if runner := ours.pop("runner", None):
            body["runner"] = runner
        if self.shift_reloads:
            body.pop("shift", None)
        elif body.get("shift") is None and body.get("truncate") is not True:
            body["shift"] = False  # or a reply that fills the context would push its prompt out
        if asked is None or isinstance(asked, dict):
            others = {key: one for key, one in (asked or {}).items() if key not in RUNNER_OPTIONS}
            body["options"] = others | ours
        return body
