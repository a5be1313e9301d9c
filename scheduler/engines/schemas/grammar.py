"""Follows a text through a JSON schema's grammar. Only child processes import this.

llguidance, and not the binding's converter: that one silently ignores `minimum`, `maximum` and
other keywords, where this one enforces a keyword or names it in an error.
"""

from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from scheduler.engines.schemas.closing import closed
from scheduler.engines.schemas.errors import cannot_enforce


class Grammar:
    """Knows which tokens may come next."""

    def __init__(self, tokenizer: LLTokenizer, schema: Mapping[str, Any]) -> None:
        try:
            # With free white space, a small model can pad for ever.
            rules = LLMatcher.grammar_from_json_schema(
                closed(schema),
                overrides={
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                },
            )
        except ValueError as error:
            raise cannot_enforce(str(error)) from None
        self._matcher = LLMatcher(tokenizer, rules, log_level=0)
        self._check()

    def allowed(self) -> bytes:
        """A byte for each token, which is 0 if it is barred."""
        allowed = self._matcher.compute_logit_bias()
        self._check()
        return allowed

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise cannot_enforce(self._matcher.get_error())
