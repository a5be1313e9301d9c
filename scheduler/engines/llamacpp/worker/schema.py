"""Keeps a generation inside a JSON schema."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from llguidance import LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from scheduler.engines.llamacpp.worker.llama import Logits
from scheduler.engines.llamacpp.worker.vocabulary import Vocabulary
from scheduler.engines.schemas.grammar import Grammar


class SchemaGuide(Grammar):
    """Bars every token that would break the schema."""

    def __init__(self, vocabulary: Vocabulary, schema: Mapping[str, Any]) -> None:
        super().__init__(_tokenizer(vocabulary), schema)

    def mask(self, logits: Logits, exempt: int | None) -> None:
        barred = np.frombuffer(self.allowed(), np.uint8)[: len(logits)] == 0
        if exempt is not None:
            barred[exempt] = False
        logits[barred] = -np.inf


@cache
def _tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    return lltokenizer_from_vocab(vocabulary.pointer)
