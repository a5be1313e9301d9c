"""Chooses each token, with llama.cpp's samplers."""

from __future__ import annotations

import ctypes
from itertools import starmap

import llama_cpp as api
import numpy as np

from scheduler.engines.llamacpp.worker.llama import Llama, Logits, log_softmax
from scheduler.engines.llamacpp.worker.thoughts import Thoughts
from scheduler.engines.work import Generate, Sampling, TokenOdds
from scheduler.errors import invalid


class Sampler:
    """Picks the tokens of one generation."""

    def __init__(self, llama: Llama, work: Generate) -> None:
        self._llama = llama
        self._top_logprobs = work.top_logprobs
        self._schema = None
        if work.schema is not None:
            from scheduler.engines.llamacpp.worker.schema import SchemaGuide

            self._schema = SchemaGuide(llama.vocabulary, work.schema)
        stages = _stages(work.sampling, llama)
        self._chain = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        for stage in stages:
            api.llama_sampler_chain_add(self._chain, stage)

    def next(self, thoughts: Thoughts | None) -> tuple[int, TokenOdds | None]:
        """The odds are the model's own, before any sampling option or schema."""
        logits = self._llama.logits()
        scores = None if self._top_logprobs is None else log_softmax(logits)
        # A schema binds the answer, and not the thinking before it.
        schema = None if thoughts and thoughts.is_thinking else self._schema
        exempt = thoughts.may_open if thoughts else None
        if schema:
            schema.mask(logits, exempt)
        token = self._llama.sample(self._chain)
        if schema and token != exempt:
            schema.accept(token)
        return token, None if scores is None else self._odds(token, scores)

    def close(self) -> None:
        api.llama_sampler_free(self._chain)

    def _odds(self, token: int, scores: Logits) -> TokenOdds:
        piece, count = self._llama.vocabulary.piece, self._top_logprobs or 0
        best = np.argpartition(-scores, count)[:count]
        ranked = sorted(map(int, best), key=lambda other: -scores[other])
        top = tuple(TokenOdds(piece(other), float(scores[other])) for other in ranked)
        return TokenOdds(piece(token), float(scores[token]), top)


def _stages(sampling: Sampling, llama: Llama) -> list[api.llama_sampler_p]:
    size = llama.vocabulary.size
    stages = []
    if biases := sampling.logit_bias:
        if unknown := [token for token in biases if not 0 <= token < size]:
            message = f"logit_bias names token {unknown[0]}; this model's are 0 to {size - 1}."
            raise invalid(message)
        pairs = (api.llama_logit_bias * len(biases))(*starmap(api.llama_logit_bias, biases.items()))
        pointer = ctypes.cast(pairs, api.llama_logit_bias_p)
        stages.append(api.llama_sampler_init_logit_bias(size, len(biases), pointer))
    penalties = (sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty)
    if penalties != (1, 0, 0):
        stages.append(api.llama_sampler_init_penalties(size, llama.context_tokens, *penalties))
    if sampling.temperature == 0:
        return [*stages, api.llama_sampler_init_greedy()]
    # The largest seed means "random" to llama.cpp.
    seed = (
        api.LLAMA_DEFAULT_SEED if sampling.seed is None else sampling.seed % api.LLAMA_DEFAULT_SEED
    )
    return [
        *stages,
        api.llama_sampler_init_top_k(sampling.top_k),
        api.llama_sampler_init_top_p(sampling.top_p, 1),
        api.llama_sampler_init_min_p(sampling.min_p, 1),
        api.llama_sampler_init_temp(sampling.temperature),
        api.llama_sampler_init_dist(seed),
    ]
