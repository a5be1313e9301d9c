"""Whether a prompt fits the judge's context, told without loading the judge.

The generator has just counted the same text, but with its own tokenizer. The two counts differ by
language, so what the judge has shown is applied only to texts of a like density.
"""

from collections import deque
from dataclasses import dataclass

from scheduler.core.actions import Reason, Why

# As multiples of the context, in the generator's tokens.
LIKELY_TOO_LONG = 1.25
SURELY_TOO_LONG = 4
LEAST_TELLING = 0.5  # the template's own tokens distort the count of a shorter prompt
LIKE_TEXTS_DIFFER_BY = 1.05  # in how the two counts compare
LIKE_DENSITY = 0.1
GUESS_STANDS_S = 3600
COUNT_STANDS_S = 24 * 3600
LIMITS_KEPT = 64


@dataclass(frozen=True, slots=True)
class JudgePrompt:
    """A prompt for the judge, by the generator's count."""

    tokens: float
    characters_per_token: float
    is_hopeless: bool  # for any tokenizer


@dataclass(frozen=True, slots=True)
class LengthLimit:
    """From what length the texts of one density are too long."""

    characters_per_token: float
    from_tokens: float  # the generator's
    ratio: float  # the judge's tokens for each of those
    until_s: float
    is_guess: bool = False


class JudgeContext:
    """For one pair of models. A guess is put to the test once it has stood for an hour."""

    def __init__(self, tokens: int) -> None:
        self._tokens = tokens
        self._limits: deque[LengthLimit] = deque(maxlen=LIMITS_KEPT)  # the newest first

    def why_too_long(self, prompt: JudgePrompt, is_resident: bool, now_s: float) -> Why | None:
        """A resident judge is asked if there is any doubt, as that costs no load."""
        if prompt.is_hopeless:
            return self._why(max(prompt.tokens, self._tokens + 1))
        found = self._limit_for(prompt, now_s)
        if found is None:
            if prompt.tokens < LIKELY_TOO_LONG * self._tokens:
                return None
            guess = LIKELY_TOO_LONG * self._tokens, 1, now_s + GUESS_STANDS_S
            self._limits.appendleft(found := LengthLimit(prompt.characters_per_token, *guess, True))
        has_doubt = prompt.tokens < SURELY_TOO_LONG * self._tokens
        if prompt.tokens < found.from_tokens or (
            has_doubt and (is_resident or now_s >= found.until_s)
        ):
            return None
        return self._why(prompt.tokens * found.ratio)

    def answered(self, prompt: JudgePrompt, tokens: int, now_s: float) -> None:
        if tokens and prompt.tokens >= LEAST_TELLING * self._tokens:
            self._note(prompt, tokens, LIKE_TEXTS_DIFFER_BY * self._tokens / tokens, now_s)

    def refused(self, prompt: JudgePrompt, tokens: int, context: int, now_s: float) -> None:
        """With the judge's own numbers. Its file may allow less context than its settings."""
        self._tokens = context
        self._note(prompt, tokens, min(1, LIKE_TEXTS_DIFFER_BY * context / tokens), now_s)

    def refused_uncounted(self, prompt: JudgePrompt, now_s: float) -> None:
        tokens = max(self._tokens + 1, prompt.tokens)
        self._note(prompt, tokens, min(1, LIKELY_TOO_LONG * self._tokens / tokens), now_s)

    def _why(self, tokens: float) -> Why:
        return Why(
            Reason.TOO_LONG_FOR_JUDGE, prompt_tokens=round(tokens), context_tokens=self._tokens
        )

    def _note(self, prompt: JudgePrompt, tokens: float, times: float, now_s: float) -> None:
        """Like texts are too long from so many times this prompt's length."""
        found = prompt.tokens * times, tokens / prompt.tokens, now_s + COUNT_STANDS_S
        self._limits.appendleft(LengthLimit(prompt.characters_per_token, *found))

    def _limit_for(self, prompt: JudgePrompt, now_s: float) -> LengthLimit | None:
        for one in self._limits:
            is_like = abs(prompt.characters_per_token / one.characters_per_token - 1) < LIKE_DENSITY
            if is_like and (one.is_guess or now_s < one.until_s):
                return one
        return None
