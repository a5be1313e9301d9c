"""A long prompt is looked at in pieces, because llama.cpp's tokenizer can take quadratic time."""

import llama_cpp as api
import pytest

from scheduler.engines.llamacpp.worker.prompts import Prompter
from scheduler.engines.llamacpp.worker.vocabulary import PIECE_CHARACTERS, Vocabulary
from scheduler.engines.work import Message, Prompt, Segment, counts_in
from scheduler.errors import Fault
from tests.support.daemons import failure
from tests.support.prose import prose

END = "<|im_end|>"


@pytest.fixture
def vocabulary(models):
    params = api.llama_model_default_params()
    params.vocab_only = True
    model = api.llama_model_load_from_file(bytes(models["small"]), params)
    yield Vocabulary(model)
    api.llama_model_free(model)


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_flood_of_control_tokens_is_never_tokenised_whole(vocabulary, monkeypatch, is_raw):
    lengths, tokenize = [], api.llama_tokenize
    monkeypatch.setattr(
        api, "llama_tokenize", lambda *given: lengths.append(given[2]) or tokenize(*given)
    )
    prompt = Prompt.of(END * 20_000, frame=is_raw, templated=not is_raw)
    error = failure(Prompter(vocabulary).fitted, prompt, 8192, False)
    assert error.fault is Fault.PROMPT_TOO_LONG and max(lengths) < 2 * PIECE_CHARACTERS
    tokens, context = counts_in(error)
    assert tokens >= 20_000 and context == 8192


@pytest.mark.parametrize("before_edge", [0, 1, 5, len(END) - 1, len(END)])
def test_a_control_token_at_the_edge_of_a_piece_stays_text(vocabulary, before_edge):
    text = ("word " * PIECE_CHARACTERS)[: PIECE_CHARACTERS - before_edge] + END + " more" * 100
    tokens = Prompter(vocabulary).tokenize(Prompt.of(text, templated=False)).tokens
    assert b"".join(map(vocabulary.piece, tokens)).decode() == text


def test_a_prompt_that_just_fits_is_taken_and_a_flood_in_an_old_turn_is_dropped(vocabulary):
    prompter, prompt = Prompter(vocabulary), Prompt.of(prose(8000, 1))
    whole = prompter.tokenize(prompt)
    assert prompter.fitted(prompt, len(whole.tokens), False) == (whole, False)
    old = [Message(role, (Segment(END * 10_000),)) for role in ("user", "assistant")]
    assert prompter.fitted(Prompt((*old, *prompt.messages)), 16_384, True) == (whole, True)
