"""Text to tokens and back."""

from __future__ import annotations

import ctypes
from functools import cache, lru_cache

import llama_cpp as api

# llama.cpp's time grows with the square of the number of control tokens in one text.
PIECE_CHARACTERS = 8192
LONGEST_CONTROL_TOKEN = 256


class Vocabulary:
    """A model's tokenizer and chat template."""

    def __init__(self, model: api.llama_model_p) -> None:
        pointer = api.llama_model_get_vocab(model)
        assert pointer
        self.pointer = pointer
        self.size = api.llama_vocab_n_tokens(pointer)
        self.chat_template = (api.llama_model_chat_template(model, None) or b"").decode()
        self.bos = api.llama_vocab_bos(pointer)
        self.eos = api.llama_vocab_eos(pointer)
        self.adds_bos = bool(api.llama_vocab_get_add_bos(pointer))
        self._adds_space = api.llama_vocab_type(pointer) == api.LLAMA_VOCAB_TYPE_SPM
        # The questions of one request tokenise the same state again and again.
        self.tokenize = lru_cache(maxsize=8)(self._tokenize)
        self.survey = lru_cache(maxsize=8)(self._survey)
        self.piece = cache(self._piece)
        self.is_control = cache(self._is_control)
        self.single_token = cache(self._single_token)

    def continuation(self, text: str) -> list[int]:
        """Tokens of text in the middle of a string, where SentencePiece must add no space."""
        if not self._adds_space:
            return self._tokenize(text)
        return self._tokenize("\n" + text)[len(self._tokenize("\n")) :]

    def text(self, token: int) -> str:
        return api.llama_vocab_get_text(self.pointer, token).decode() if token >= 0 else ""

    def ends_generation(self, token: int) -> bool:
        return api.llama_vocab_is_eog(self.pointer, token)

    def framed(self, text: str) -> list[int]:
        """Plain text, between the model's own start and end marks."""
        return self._tokenize(text, framed=True)

    def _tokenize(self, text: str, framed: bool = False) -> list[int]:
        """Control tokens in the text are read as such, unless it is framed."""
        data = text.encode()
        tokens = (api.llama_token * (2 * len(data) + 4))()
        count = api.llama_tokenize(
            self.pointer, data, len(data), tokens, len(tokens), framed, not framed
        )
        return tokens[:count]

    def _survey(self, text: str) -> tuple[int, frozenset[int]]:
        """About how many tokens the text has, and which control tokens, in linear time."""
        count, found = 0, set[int]()
        for start in range(0, len(text), PIECE_CHARACTERS):
            tokens = self._tokenize(text[start : start + PIECE_CHARACTERS + LONGEST_CONTROL_TOKEN])
            count += len(tokens)
            found.update(tokens)
        return count, frozenset(filter(self.is_control, found))

    def _single_token(self, text: str) -> int | None:
        tokens = self.continuation(text)
        return tokens[0] if len(tokens) == 1 else None

    def _piece(self, token: int) -> bytes:
        """Control tokens have no text."""
        length = -api.llama_token_to_piece(self.pointer, token, b"", 0, 0, False)
        buffer = ctypes.create_string_buffer(length)
        api.llama_token_to_piece(self.pointer, token, buffer, length, 0, False)
        return buffer.raw

    def _is_control(self, token: int) -> bool:
        """Markers such as <think> are added tokens; the template tells them from added words."""
        attributes = api.llama_vocab_get_attr(self.pointer, token)
        if attributes & (api.LLAMA_TOKEN_ATTR_CONTROL | api.LLAMA_TOKEN_ATTR_UNKNOWN):
            return True
        if not attributes & api.LLAMA_TOKEN_ATTR_USER_DEFINED:
            return False
        text = self.text(token)
        return text.startswith(("<", "[")) and text in self.chat_template
