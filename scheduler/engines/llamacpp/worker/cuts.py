"""Where a prompt may be split and resumed."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise

from scheduler.engines.prefixes.choice import Tokenized, common_length

SHORTEST_TEXT_TOKENS = 8  # more than a template puts between two of its control tokens
# A template may open a reply in a way that it does not repeat once the reply is history.
LONGEST_OPENING_TOKENS = 16


def text_ends(tokens: Sequence[int], is_control: Callable[[int], bool]) -> list[int]:
    """Where a control token follows some text, as it does at the end of a chat's message."""
    marks = [at for at, token in enumerate(tokens) if is_control(token)]
    return [at for before, at in pairwise([-1, *marks]) if at - before > SHORTEST_TEXT_TOKENS]


class Cuts:
    """The places for one prompt. The last is before its end: logits need a fresh token.

    Where splitting changes the result, cold and warm runs must split at the same places. So a
    state is known by its `key`: its tokens, with a mark on each that begins a step.
    """

    def __init__(self, prompt: Tokenized, message_ends: list[int], step_tokens: int | None) -> None:
        """With no `step_tokens`, every place will do."""
        length = len(prompt.tokens)
        self._message_ends, self._are_fixed = message_ends, step_tokens is not None
        self.places: Sequence[int] = range(length)
        self.key = list(prompt.tokens)
        if step_tokens:
            edges = pairwise(sorted({0, *prompt.boundaries, *message_ends, length}))
            self.places = [cut for begin, end in edges for cut in range(begin, end, step_tokens)]
            for cut in self.places:
                self.key[cut] = ~self.key[cut]

    def last(self, limit: int) -> int:
        return self.places[bisect_right(self.places, max(0, limit)) - 1]

    def last_shared(self, other: list[int], limit: int) -> int:
        """The last place, up to a limit, at which a state with another key is this prompt's too."""
        shared = common_length(other, self.key)
        is_within_a_step = self._are_fixed and shared < len(other) and other[shared] >= 0
        return self.last(min(shared - is_within_a_step, limit))

    @property
    def history_end(self) -> int:
        """The last place that the next turn of a chat will share."""
        return max([self.last(len(self.key) - LONGEST_OPENING_TOKENS), *self._message_ends[-1:]])
