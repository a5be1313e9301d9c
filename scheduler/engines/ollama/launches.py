"""The options that a runner is loaded with. Ollama reloads it for a request that has others."""

import time
from dataclasses import dataclass, field

from scheduler.aliases import Json
from scheduler.engines.ollama.details import USUAL_CONTEXT, ModelDetails
from scheduler.engines.ollama.settings import OllamaModelSettings
from scheduler.engines.work import LoadWish

WISH_LIFETIME_S = 3600
DEFAULT = 0  # as a context: whatever Ollama gives a request that names none


@dataclass(frozen=True, slots=True)
class Launch:
    """How one runner is loaded."""

    options: Json  # what every request to it has to say
    variant: str
    context: int = field(default=0, compare=False)  # what that came to, once it has been seen

    @staticmethod
    def by_default(details: ModelDetails, context: int = 0) -> "Launch":
        options = {"num_ctx": details.own_context} if details.own_context else {}
        return Launch(options, details.variant, context)

    @staticmethod
    def guessed(details: ModelDetails, context: int) -> "Launch":
        """For a runner that another program loaded. Ollama shows only its context."""
        usual = details.own_context or USUAL_CONTEXT
        if context in (0, usual, details.usable_context(usual)):
            return Launch.by_default(details, context)
        return Launch({"num_ctx": context}, details.variant, context)

    def options_for(self, details: ModelDetails) -> Json:
        """This model's Modelfile may name a context where that of its loaded twin does not."""
        if details.own_context and self.context:
            return {"num_ctx": self.context} | self.options
        return self.options


class LaunchChooser:
    """Chooses one model's launch, so that it serves all recent requests with one load."""

    def __init__(self, settings: OllamaModelSettings, is_listed: bool) -> None:
        self._fixed_context = settings.context if "context" in settings.model_fields_set else 0
        threads = {"num_thread": settings.threads} if settings.threads else {}
        self._fixed: Json = {**threads, **{str(key): v for key, v in settings.options.items()}}
        self.expects_reads = is_listed
        self._wished_at_s: dict[int, float] = {}
        self._ollamas_default = 0  # seen only by loading with it
        self._must_see_default = False
        self._largest_served = 0

    def context_of(self, launch: Launch, details: ModelDetails) -> int:
        """Older versions list a context that is longer than the model can use."""
        return self._size(launch.context or launch.options.get("num_ctx", DEFAULT), details)

    def untried_context(self, wish: LoadWish, details: ModelDetails) -> int | None:
        """The context that this wish would bring, if the model has never served with so much."""
        size = self._size(wish.context, details)
        return size if size > self._largest_served and not self._fixed_context else None

    def wish(self, wish: LoadWish) -> None:
        if wish.runner:
            self._fixed["runner"] = wish.runner
        self._wished_at_s[wish.context] = time.monotonic()

    def choose(self, details: ModelDetails, loaded: Launch | None) -> Launch:
        """The loaded one, if it will do."""
        wanted = self._wanted_context(details)
        if loaded and self._will_do(loaded, details, wanted):
            return loaded
        size, default = self._size(wanted, details), Launch.by_default(details)
        is_known = details.own_context or self._ollamas_default or size == details.trained_context
        is_default = wanted == DEFAULT or (is_known and size == self._size(DEFAULT, details))
        context = default.options if is_default else {"num_ctx": size}
        return Launch(context | self._fixed, details.variant)

    def loaded(self, launch: Launch) -> None:
        if "num_ctx" not in launch.options:
            self._ollamas_default, self._must_see_default = launch.context, False

    def served(self, launch: Launch) -> None:
        self._largest_served = max(self._largest_served, launch.context)

    def failed(self, details: ModelDetails) -> None:
        """One request's wish must not keep the model from all others."""
        wishes, most = self._wished_at_s.items(), self._largest_served
        self._wished_at_s = {n: at_s for n, at_s in wishes if self._size(n, details) <= most}
        self._must_see_default = False
        self._fixed.pop("runner", None)

    def try_default(self, details: ModelDetails, launch: Launch) -> bool:
        """For a prompt that does not fit: Ollama's default may be larger than we have assumed."""
        is_unknown = not (self._fixed_context or details.own_context or self._ollamas_default)
        is_longest = self.context_of(launch, details) == details.trained_context
        could_grow = "num_ctx" in launch.options and not is_longest
        self._must_see_default = is_unknown and could_grow
        return self._must_see_default

    def _wanted_context(self, details: ModelDetails) -> int:
        if self._fixed_context or self._must_see_default:
            return self._fixed_context or DEFAULT
        oldest_s = time.monotonic() - WISH_LIFETIME_S
        self._wished_at_s = {n: at_s for n, at_s in self._wished_at_s.items() if at_s > oldest_s}
        wishes = [*self._wished_at_s] or [DEFAULT]
        if self.expects_reads:  # a judgment names no context
            wishes.append(min(USUAL_CONTEXT, self._size(DEFAULT, details)))
        return max(wishes, key=lambda wish: (self._size(wish, details), wish == DEFAULT))

    def _will_do(self, loaded: Launch, details: ModelDetails, wanted: int) -> bool:
        if loaded.variant != details.variant or not self._fixed.items() <= loaded.options.items():
            return False
        if not details.has_fixed_context:
            return True
        if wanted == DEFAULT and "num_ctx" not in loaded.options and not details.own_context:
            return True
        has, needs = self.context_of(loaded, details), self._size(wanted, details)
        return not self._must_see_default and (
            has == needs if self._fixed_context else has >= needs
        )

    def _size(self, context: int, details: ModelDetails) -> int:
        default = details.own_context or self._ollamas_default or USUAL_CONTEXT
        return details.usable_context(context or default)
