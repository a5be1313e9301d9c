"""An embedding model: each text is one step."""

import time
from collections.abc import Iterator

import llama_cpp as api
import numpy as np

from scheduler.core.tasks import Usage
from scheduler.engines.child.loop import Computation
from scheduler.engines.llamacpp.worker import failures
from scheduler.engines.llamacpp.worker.weights import Weights
from scheduler.engines.work import Call, Done, Embed, Step, TooLong, Vectors


class Embedder:
    """Turns texts into vectors of length 1."""

    def __init__(self, weights: Weights, context: int, threads: int | None = None) -> None:
        self._weights = weights
        self._context_tokens = weights.usable_context(context)
        params = api.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self._context_tokens
        params.embeddings = True
        self._context = weights.open_context(params, threads)

    def begin(self, call: Call) -> Computation:
        assert isinstance(call.work, Embed)
        return Computation(call, self._steps(call.work))

    def tidy(self) -> None:
        """It holds nothing between calls."""

    def _steps(self, work: Embed) -> Iterator[object]:
        texts = list(map(self._weights.vocabulary.framed, work.prompt.texts()))
        longest, most = max(map(len, texts), default=0), self._context_tokens
        if longest > most and not work.truncate:
            raise TooLong(longest, most)
        vectors, usage = [], Usage()
        for tokens in texts:
            began_s = time.monotonic()
            if len(tokens) > most:
                del tokens[most - 1 : -1]  # the last is usually the model's end mark
            vector = self._embed(tokens)[: work.dimensions]
            vectors.append((vector / (np.linalg.norm(vector) or 1)).tolist())
            usage += Usage(len(tokens), prefill_s=time.monotonic() - began_s)
            yield Step(usage, cut="end_of_input" if longest > most else None)
        yield Done(Vectors(vectors))

    def _embed(self, tokens: list[int]) -> np.typing.NDArray[np.float32]:
        width = api.llama_model_n_embd_out(self._weights.pointer)
        if not tokens:
            return np.zeros(width, np.float32)
        if memory := api.llama_get_memory(self._context):
            api.llama_memory_clear(memory, False)
        packed = (api.llama_token * len(tokens))(*tokens)
        failures.decode(self._context, api.llama_batch_get_one(packed, len(tokens)))
        vector = np.ctypeslib.as_array(api.llama_get_embeddings_seq(self._context, 0), (width,))
        failures.check_finite(vector)
        return vector
