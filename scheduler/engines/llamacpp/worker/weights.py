"""A model's weights, on llama.cpp's C API."""

from __future__ import annotations

import ctypes
from pathlib import Path

import llama_cpp as api

from scheduler.engines.llamacpp.worker import library
from scheduler.engines.llamacpp.worker.vocabulary import Vocabulary
from scheduler.errors import Fault, HotseatError

EMBEDDING_POOLS = ("1", "2", "3")  # the mean, the first token and the last; 4 marks a reranker


class Weights:
    """A model's file, loaded. Contexts are opened on it."""

    def __init__(self, path: Path, *, dry_run: bool = False) -> None:
        """A dry run reads the header and plans the buffers, but allocates nothing."""
        library.start()
        library.log.clear()
        params = api.llama_model_default_params()
        params.n_gpu_layers = -1
        if dry_run:
            params.no_alloc, params.load_mode = True, api.LLAMA_LOAD_MODE_NONE
        model = api.llama_model_load_from_file(bytes(path), params)
        if not model:
            raise _failure(
                f"cannot load {path}, which is damaged or not a GGUF model that it knows"
            )
        self.path, self.pointer = path, model
        self.vocabulary = Vocabulary(model)
        self.size_bytes = api.llama_model_size(model)
        self.layers = api.llama_model_n_layer(model)
        self.width = api.llama_model_n_embd(model)
        architecture = self._fact("general.architecture")
        self.embeds = self._fact(f"{architecture}.pooling_type") in EMBEDDING_POOLS

    def usable_context(self, wanted: int) -> int:
        """Past the length that it was trained on, a model gives nonsense without complaint."""
        return min(wanted, api.llama_model_n_ctx_train(self.pointer) or wanted)

    def open_context(
        self, params: api.llama_context_params, threads: int | None
    ) -> api.llama_context_p:
        params.n_seq_max = 1
        params.n_threads = params.n_threads_batch = threads or library.default_threads()
        context = api.llama_init_from_model(self.pointer, params)
        if not context:
            raise _failure(f"cannot give {self.path} a context of {params.n_ctx} tokens")
        return context

    def _fact(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(64)
        api.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")


def _failure(what: str) -> HotseatError:
    first = next(iter(library.logged_errors()), "no reason given")
    return HotseatError(Fault.BAD_MODEL_FILE, f"llama.cpp {what} ({first}).")
