"""What a model costs on this machine, learned as work runs."""

from dataclasses import dataclass, replace

from scheduler.core.tasks import Task, Usage
from scheduler.memory.sample import Footprint

# Guesses that stand until the first measurement replaces them.
GUESS_LOAD_S = 2.0
GUESS_UNLOAD_S = 0.1
GUESS_PREFILL_TOKENS_PER_S = 200.0
GUESS_DECODE_TOKENS_PER_S = 15.0
GUESS_REPLY_TOKENS = 200.0

NEWEST_WEIGHT = 0.3
# Fewer tokens than these say less about a rate, and move it less.
FULL_PREFILL_TOKENS = 128
FULL_DECODE_TOKENS = 16
LEAST_TELLING_PREFILL_TOKENS = 32  # the time of fewer is mostly overhead
LOADS_DIFFER_AT_MOST = 2  # times
PEAK_STANDS_S = 3600
OVERDUE_SHARE = 0.25  # of the time that it has taken


@dataclass(frozen=True, slots=True)
class Costs:
    """One model's measured times, rates and peak. None means not measured yet."""

    load_s: float | None = None
    unload_s: float | None = None
    prefill_tokens_per_s: float | None = None
    decode_tokens_per_s: float | None = None
    reply_tokens: float | None = None
    peak: Footprint | None = None
    peak_at_s: float = 0

    @property
    def expected_load_s(self) -> float:
        return GUESS_LOAD_S if self.load_s is None else self.load_s

    @property
    def expected_unload_s(self) -> float:
        return GUESS_UNLOAD_S if self.unload_s is None else self.unload_s

    def compute_s(self, prompt_tokens: float, output_tokens: float = 0) -> float:
        prefill_s = prompt_tokens / (self.prefill_tokens_per_s or GUESS_PREFILL_TOKENS_PER_S)
        return prefill_s + output_tokens / (self.decode_tokens_per_s or GUESS_DECODE_TOKENS_PER_S)

    def run_s(self, task: Task) -> float:
        """A cap on tokens says little of a reply's length, so recent replies stand in for it."""
        reply_tokens = min(task.decode_tokens, self.reply_tokens or GUESS_REPLY_TOKENS)
        return self.compute_s(task.prompt_tokens, reply_tokens)

    def after_load(self, seconds: float) -> "Costs":
        """A load can be slow by accident, but never fast. So the slower figure is capped."""
        usual_s = self.load_s or seconds
        most_s = LOADS_DIFFER_AT_MOST * min(usual_s, seconds)
        return replace(self, load_s=_blend(min(usual_s, most_s), min(seconds, most_s)))

    def after_unload(self, seconds: float) -> "Costs":
        return replace(self, unload_s=_blend(self.unload_s, seconds))

    def after_run(self, usage: Usage) -> "Costs":
        costs = self
        if usage.evaluated_tokens >= 8 and usage.prefill_s > 0:
            rate = usage.evaluated_tokens * usage.depth_share / usage.prefill_s
            trust = min(1, usage.evaluated_tokens / FULL_PREFILL_TOKENS)
            if usage.evaluated_tokens < LEAST_TELLING_PREFILL_TOKENS:
                rate = max(rate, self.prefill_tokens_per_s or 0)
            costs = replace(
                costs, prefill_tokens_per_s=_blend(self.prefill_tokens_per_s, rate, trust)
            )
        # The first token comes out of the prefill, and costs no decode.
        if (decoded := usage.output_tokens - 1) > 0 and usage.decode_s > 0:
            rate, trust = decoded / usage.decode_s, min(1, decoded / FULL_DECODE_TOKENS)
            costs = replace(
                costs,
                decode_tokens_per_s=_blend(self.decode_tokens_per_s, rate, trust),
                reply_tokens=_blend(self.reply_tokens, usage.output_tokens),
            )
        return costs

    def after_footprint(self, footprint: Footprint, now_s: float, *, is_typical: bool) -> "Costs":
        """A peak stands for a while, and then a typical footprint replaces it."""
        is_outdated = is_typical and now_s - self.peak_at_s > PEAK_STANDS_S
        if self.peak and footprint.total_bytes <= self.peak.total_bytes and not is_outdated:
            return self
        return replace(self, peak=footprint, peak_at_s=now_s)


def seconds_left(expected_s: float, taken_s: float) -> float:
    """Work that is overdue is not about to end."""
    return expected_s - taken_s if taken_s < expected_s else OVERDUE_SHARE * taken_s


def _blend(old: float | None, new: float, trust: float = 1) -> float:
    return new if old is None else old + NEWEST_WEIGHT * trust * (new - old)
