"""A model's context, on llama.cpp's C API. One sequence, with explicit positions."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import llama_cpp as api
import numpy as np
from numpy.typing import NDArray

from scheduler.engines.llamacpp.worker import failures
from scheduler.engines.llamacpp.worker.library import on_gpu
from scheduler.engines.llamacpp.worker.weights import Weights
from scheduler.errors import Fault, HotseatError

Logits = NDArray[np.float32]

# Each step reads all of the weights, so long ones are a tenth faster. They can be abandoned.
LONG_STEP_TOKENS = 128
SEQUENCE = 0


def step_tokens() -> int:
    """A step is the longest that a pause or a cancel waits. A GPU needs more to be kept busy."""
    return 128 if on_gpu() else 32


class Llama:
    """A context: decodes tokens, and saves and restores what it holds."""

    def __init__(self, weights: Weights, context: int, threads: int | None = None) -> None:
        model = weights.pointer
        self.weights, self.threads = weights, threads
        self.step_tokens = step_tokens()
        self.depth = math.inf  # the layer after which a tapped pass stops
        self.context_tokens = weights.usable_context(context)
        self.vocabulary = weights.vocabulary
        self.window_tokens = api.llama_model_n_swa(model)
        # Cutting back a sliding window reports success, and then gives wrong answers.
        self.can_rewind = not (
            self.window_tokens
            or api.llama_model_is_recurrent(model)
            or api.llama_model_is_hybrid(model)
        )
        self.can_abandon = self.can_rewind and not on_gpu()
        self._batch_tokens = LONG_STEP_TOKENS if self.can_abandon else self.step_tokens
        self._open_context()
        if not self._memory or api.llama_model_has_encoder(model):
            message = f"{weights.path} is not a model that generates text or embeds it."
            raise HotseatError(Fault.BAD_MODEL_FILE, message)
        self._batch = api.llama_batch_init(self._batch_tokens, 0, 1)
        for index in range(self._batch_tokens):
            self._batch.n_seq_id[index], self._batch.seq_id[index][0] = 1, SEQUENCE

    def _context_params(self) -> api.llama_context_params:
        params = api.llama_context_default_params()
        params.n_ctx = self.context_tokens
        params.n_batch = params.n_ubatch = self._batch_tokens
        params.n_outputs_max = 1
        params.pooling_type = api.LLAMA_POOLING_TYPE_NONE
        params.swa_full = False
        if not on_gpu():  # on a CPU it makes a result depend on where its prefill was split
            params.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        return params

    def _open_context(self) -> None:
        self._context = self.weights.open_context(self._context_params(), self.threads)
        self._memory = api.llama_get_memory(self._context)

    def decode(self, tokens: Sequence[int], position: int, *, want_logits: bool) -> bool:
        """False if it was abandoned."""
        batch = self._batch
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index], batch.logits[index] = token, position + index, 0
        batch.logits[len(tokens) - 1] = want_logits
        if not (is_done := failures.decode(self._context, batch)):
            self.rewind(position)
        return is_done

    @contextmanager
    def abandoning_if(self, condition: Callable[[], bool]) -> Iterator[None]:
        """The condition is asked after each operation, which is too dear for single tokens."""
        callback = api.ggml_abort_callback(lambda _: condition())
        api.llama_set_abort_callback(self._context, callback, ctypes.c_void_p())
        try:
            yield
        finally:
            api.llama_set_abort_callback(
                self._context, api.ggml_abort_callback(), ctypes.c_void_p()
            )

    def logits(self) -> Logits:
        """A view of the last decode's, valid until the next."""
        pointer = api.llama_get_logits_ith(self._context, -1)
        logits = np.ctypeslib.as_array(pointer, (self.vocabulary.size,))
        failures.check_finite(logits.max())  # a model may rule a token out with minus infinity
        return logits

    def sample(self, sampler: api.llama_sampler_p) -> int:
        return api.llama_sampler_sample(sampler, self._context, -1)

    def clear(self) -> None:
        api.llama_memory_clear(self._memory, False)

    def rewind(self, length: int) -> None:
        if not api.llama_memory_seq_rm(self._memory, SEQUENCE, length, -1):
            raise RuntimeError("llama_memory_seq_rm failed")

    def state_bytes(self) -> int:
        return api.llama_state_seq_get_size(self._context, SEQUENCE)

    def copy_state(self) -> ctypes.Array[ctypes.c_uint8]:
        state = (ctypes.c_uint8 * self.state_bytes())()
        if not api.llama_state_seq_get_data(self._context, state, len(state), SEQUENCE):
            raise RuntimeError("llama_state_seq_get_data failed")
        return state

    def set_state(self, state: ctypes.Array[ctypes.c_uint8]) -> None:
        self.clear()
        if not api.llama_state_seq_set_data(self._context, state, len(state), SEQUENCE):
            raise RuntimeError("llama_state_seq_set_data failed")

    def compact_window(self) -> None:
        """Lays the sliding window's cells out as a restore would."""
        flags, context = api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY, self._context
        state = (ctypes.c_uint8 * api.llama_state_seq_get_size_ext(context, SEQUENCE, flags))()
        api.llama_state_seq_get_data_ext(context, state, len(state), SEQUENCE, flags)
        if not api.llama_state_seq_set_data_ext(context, state, len(state), SEQUENCE, flags):
            raise RuntimeError("llama_state_seq_set_data_ext failed")

    def save_file(self, path: Path) -> bool:
        no_tokens = (api.llama_token * 0)()
        written = api.llama_state_seq_save_file(self._context, bytes(path), SEQUENCE, no_tokens, 0)
        return written > 0 and path.stat().st_size == written

    def load_file(self, path: Path, length: int) -> bool:
        """True only if the cache then really holds that many tokens."""
        self.clear()
        no_tokens, count = (api.llama_token * 1)(), ctypes.c_size_t()
        read = api.llama_state_seq_load_file(
            self._context, bytes(path), SEQUENCE, no_tokens, 0, ctypes.byref(count)
        )
        return read > 0 and api.llama_memory_seq_pos_max(self._memory, SEQUENCE) == length - 1


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())
