"""Keeps a generation inside a JSON schema.

llguidance, and not the binding's converter: that one silently ignores `minimum`, `maximum` and
other keywords, where this one enforces a keyword or names it in an error.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from scheduler.engines.llamacpp.closing import closed
from scheduler.engines.llamacpp.worker.llama import Logits
from scheduler.engines.llamacpp.worker.vocabulary import Vocabulary
from scheduler.errors import Fault, HotseatError


class SchemaGuide:
    """Bars every token that would break the schema."""

    def __init__(self, vocabulary: Vocabulary, schema: Mapping[str, Any]) -> None:
        try:
            # With free white space, a small model can pad for ever.
            grammar = LLMatcher.grammar_from_json_schema(
                closed(schema),
                overrides={
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                },
            )
        except ValueError as error:
            raise _unsupported(str(error)) from None
        self._matcher = LLMatcher(_tokenizer(vocabulary), grammar, log_level=0)
        self._check()

    def mask(self, logits: Logits, exempt: int | None) -> None:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)
        self._check()
        barred = allowed[: len(logits)] == 0
        if exempt is not None:
            barred[exempt] = False
        logits[barred] = -np.inf

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise _unsupported(self._matcher.get_error())


def _unsupported(reason: str) -> HotseatError:
    first_line = reason.partition("\n")[0]
    return HotseatError(Fault.UNSUPPORTED, f"The JSON schema cannot be enforced: {first_line}")


@cache
def _tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    return lltokenizer_from_vocab(vocabulary.pointer)
