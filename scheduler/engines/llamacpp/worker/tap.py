"""A second context, whose passes show their hidden states and can stop at a layer.

Its own cache keeps a stopped pass away from every generation. And llama.cpp asks a context's
callback about each operation, which would slow the main one's every token.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator

import llama_cpp as api
import numpy as np
from llama_cpp._ggml import libggml

from scheduler.engines.llamacpp.worker.failures import check_finite
from scheduler.engines.llamacpp.worker.llama import Llama, Logits, log_softmax
from scheduler.engines.llamacpp.worker.sequence import Sequence
from scheduler.engines.llamacpp.worker.weights import Weights
from scheduler.engines.prefixes.choice import Tokenized
from scheduler.engines.work import Call, Head, Hidden, Read
from scheduler.errors import Fault, HotseatError

DEPTH_STEPS = 12
SMALLEST_CONTEXT = 512

_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_name = ctypes.CFUNCTYPE(ctypes.c_char_p, _POINTER)(("ggml_get_name", libggml))
_size_bytes = ctypes.CFUNCTYPE(_SIZE, _POINTER)(("ggml_nbytes", libggml))
_copy = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _SIZE, _SIZE)(
    ("ggml_backend_tensor_get", libggml)
)


def _shown_layers(layers: int) -> list[int]:
    """Counted from 1. The last is left out, as llama.cpp computes it only for some tokens, and so
    is the first sixth: stopping there saves little more, and holds its quality less often.
    """
    return sorted({layers * step // DEPTH_STEPS for step in range(2, DEPTH_STEPS)} - {0})


class TappedLlama(Llama):
    """A context that copies out the hidden states of chosen layers."""

    def __init__(self, weights: Weights, threads: int | None) -> None:
        self._hidden: dict[int, Logits] = {}  # of the last decode's last token, by layer
        self._wanted: dict[bytes, int] = {}
        self._callback = api.ggml_backend_sched_eval_callback(self._see)
        super().__init__(weights, SMALLEST_CONTEXT, threads)

    def prefill(
        self, sequence: Sequence, read: Read, prompt: Tokenized, call: Call
    ) -> Iterator[tuple[int, int]]:
        if len(prompt.tokens) > self.context_tokens:  # it is only as large as prompts have needed
            api.llama_free(self._context)
            self.context_tokens = self.weights.usable_context(1 << len(prompt.tokens).bit_length())
            self._open_context()
            sequence.clear()
        layers = [read.head.layer] if read.head else _shown_layers(self.weights.layers)
        wanted = {f"l_out-{layer - 1}".encode(): layer for layer in layers}
        self._wanted, self._hidden = wanted, {}
        for step in sequence.prefill(prompt, call, read.head.layer if read.head else math.inf):
            check_finite(list(self._hidden.values()))
            yield step
            self._wanted = wanted  # another read may have come between the steps

    def shown(self) -> Hidden | None:
        """None for an architecture that names its layers' outputs otherwise."""
        states = {layer: state.astype("<f4").tobytes() for layer, state in self._hidden.items()}
        return Hidden(self.weights.layers, states) if states else None

    def scores(self, head: Head) -> tuple[float, ...]:
        state, options = self._hidden.get(head.layer), len(head.offsets)
        if state is None or len(head.weights) != options * state.nbytes:
            raise HotseatError(Fault.UNTRUSTED_READ, "The lesson's head does not fit this model.")
        scores = np.frombuffer(head.weights, "<f4").reshape(options, -1) @ state + head.offsets
        if not np.isfinite(scores).all():
            raise HotseatError(Fault.UNTRUSTED_READ, "The lesson's head gave no number.")
        return tuple(map(float, log_softmax(scores)))

    def _context_params(self) -> api.llama_context_params:
        params = super()._context_params()
        params.cb_eval = self._callback
        return params

    def _see(self, tensor: int, is_asking: bool, _: object) -> bool:
        """Asked: whether to be shown this tensor. Shown it: whether to go on."""
        layer = self._wanted.get(_name(tensor))
        if is_asking or layer is None:
            return layer is not None
        last = np.empty(self.weights.width, np.float32)
        if (size_bytes := _size_bytes(tensor)) >= last.nbytes:
            _copy(tensor, last.ctypes.data, size_bytes - last.nbytes, last.nbytes)
            last /= np.linalg.norm(last) or 1
            self._hidden[layer] = last
        return layer < self.depth
