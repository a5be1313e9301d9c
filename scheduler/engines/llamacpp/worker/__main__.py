"""Serves a model with llama.cpp."""

import time
from collections.abc import Callable
from dataclasses import replace

from scheduler.engines.child.loop import WorkerModel
from scheduler.engines.llamacpp.messages import Opened, OpenModel
from scheduler.engines.llamacpp.worker.calls import LanguageModel
from scheduler.engines.llamacpp.worker.checks import check_once
from scheduler.engines.llamacpp.worker.embedder import Embedder
from scheduler.engines.llamacpp.worker.header import inspect
from scheduler.engines.llamacpp.worker.holds import Holds
from scheduler.engines.llamacpp.worker.library import device
from scheduler.engines.llamacpp.worker.llama import Llama
from scheduler.engines.llamacpp.worker.sequence import Sequence
from scheduler.engines.llamacpp.worker.serving import serve
from scheduler.engines.llamacpp.worker.weights import Weights


def open_model(
    command: OpenModel, is_interrupted: Callable[[], bool]
) -> tuple[WorkerModel, Opened]:
    with command.file.opening():
        weights = Weights(command.file.path)
    if weights.embeds:
        return Embedder(weights, command.context, command.threads), Opened(True, check_s=0)
    llama = Llama(weights, command.context, command.threads)
    # A GPU can come or go between the reading of a header and a load.
    prefixes = replace(command.prefixes, identity=command.prefixes.identity + device())
    checking_s = time.monotonic()
    reuse = check_once(llama, prefixes.folder.path / f"{prefixes.identity}.check")
    opened = Opened(reuse.restores_match, check_s=time.monotonic() - checking_s)
    sequence = Sequence(llama, prefixes, Holds(command.holds_bytes), reuse, is_interrupted)
    return LanguageModel(llama, sequence), opened


serve(inspect, open_model)
