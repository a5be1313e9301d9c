"""The real llama.cpp worker, in a library that behaves as it would on a Mac.

With $AS_GPU set, it takes the paths for a GPU, whatever really computes.
Once $NOTES/fail_at holds a number, that many decodes later a command buffer fails as Metal's
do: the decode returns 0, and the next wait for its result logs an error.
$NOTES/backends lists the workers that have started a backend.
$NOTES/next.gguf takes the place of model.gguf at the last moment before that is opened.
"""

import os
import runpy
from pathlib import Path

import llama_cpp as api
from llama_cpp._ggml import libggml

ERROR = 4
decodes, has_failed = 0, False


def before(name, action):
    call = getattr(api, name)
    setattr(api, name, lambda *arguments: (action(), call(*arguments))[1])


def count_decode():
    global decodes, has_failed
    if (path := Path(os.environ["NOTES"], "fail_at")).exists():
        decodes += 1
        if has_failed := decodes == int(path.read_text()):
            path.unlink()


def log_failure():
    global has_failed
    if has_failed:
        has_failed = False
        libggml.ggml_log_internal(ERROR, b"error: command buffer %d failed with status %d\n", 0, 5)
        libggml.ggml_log_internal(ERROR, b"error: Insufficient Memory\n")


def note_start():
    with Path(os.environ["NOTES"], "backends").open("a") as file:
        print(os.getpid(), file=file)


def replace_model():
    if (path := Path(os.environ["NOTES"], "next.gguf")).exists():
        path.replace(path.with_name("model.gguf"))


if __name__ == "__main__":
    if os.environ["AS_GPU"]:
        api.llama_supports_gpu_offload = lambda: True
    before("llama_model_load_from_file", replace_model)
    before("llama_decode", count_decode)
    for name in ("llama_synchronize", "llama_get_embeddings_seq", "llama_get_logits_ith"):
        before(name, log_failure)
    for name in ("llama_backend_init", "llama_supports_gpu_offload", "llama_print_system_info"):
        before(name, note_start)
    runpy.run_module("scheduler.engines.llamacpp.worker")
