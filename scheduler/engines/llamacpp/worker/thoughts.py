"""Tells a model's thinking from its answer, by the tokens that open and close it."""

from collections.abc import Sequence

from scheduler.engines.llamacpp.text import TextStream
from scheduler.engines.llamacpp.worker.vocabulary import Vocabulary
from scheduler.errors import Fault, HotseatError

# Qwen's and Gemma 4's, and whether a line that names the channel follows the opening.
MARKS = (("<think>", "</think>", False), ("<|channel>", "<channel|>", True))


class Thoughts:
    """Takes the tokens of a model's thinking out of one generation."""

    def __init__(self, vocabulary: Vocabulary, prompt: Sequence[int]) -> None:
        known = [marks for marks in MARKS if marks[1] in vocabulary.chat_template]
        tokens = [vocabulary.single_token(mark) for marks in known[:1] for mark in marks[:2]]
        if not tokens or None in tokens:
            message = "think, reasoning_effort: this model does not support thinking."
            raise HotseatError(Fault.UNSUPPORTED, message)
        self._vocabulary = vocabulary
        self._opening, self._closing = tokens
        self._has_title = known[0][2]
        last = next((token for token in reversed(prompt) if token in tokens), None)
        self.is_thinking = last == self._opening
        self.may_open = None if self.is_thinking else self._opening  # at the first token alone
        self._in_title = self._skips_blanks = False
        self.text = TextStream(())

    def takes(self, token: int) -> bool:
        """False for a token of the answer."""
        piece, opens = self._vocabulary.piece(token), token == self.may_open
        self.may_open = None
        if opens or (self.is_thinking and token == self._closing):
            self.is_thinking, self._skips_blanks = opens, True
            self._in_title = opens and self._has_title
        elif self._in_title:
            self._in_title = b"\n" not in piece
        elif piece.strip() or not self._skips_blanks:
            self._skips_blanks = False
            if not self.is_thinking:
                return False
            self.text.add(piece, None)
        return True
