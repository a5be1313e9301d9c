"""Renders a prompt and tokenises it, so that users' text stays text."""

import re
import sys
from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from functools import cache, cached_property

from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from scheduler.engines.llamacpp.worker.vocabulary import PIECE_CHARACTERS, Vocabulary
from scheduler.engines.prefixes.choice import Tokenized, common_length
from scheduler.engines.work import MOST_BYTES_PER_TOKEN, Prompt, Segment, TooLong
from scheduler.errors import Fault, HotseatError, invalid

# Marks that ride through the template. Lone surrogates cannot occur in valid Unicode text.
SPLIT = "\ud800"  # tokenise the two sides apart
BOUNDARY = "\ud801"
CONTINUE = "\ud802"  # the end of an assistant's message that the model is to go on with
REPLY_SHARE = 0.25
# Texts that are counted apart come to a little more than they do in the prompt.
SURELY_TOO_LONG = 1.25


class Prompter:
    """Turns a prompt into tokens, through the model's chat template."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def tokenize(self, prompt: Prompt, context: int = sys.maxsize) -> Tokenized:
        """Gives up early on a prompt that is far too long for the context."""
        contents = self._contents(prompt, context)
        contents[-1] += CONTINUE * (prompt.messages[-1].role == "assistant")
        text = self._render(prompt, contents) if prompt.templated else "".join(contents)
        pieces = text.partition(CONTINUE)[0].split(BOUNDARY)
        tokens = self._tokens("".join(pieces), prompt.bos)
        # A token can span a boundary, so the prefix is what both tokenisations agree on.
        boundaries = [
            common_length(tokens, self._tokens("".join(pieces[:count]), prompt.bos))
            for count in range(1, len(pieces))
        ]
        # Some templates move the system prompt behind other messages, and then it does not count.
        first = prompt.messages[0]
        leads = first.role == "system" and BOUNDARY in contents[0]
        if leads and len(contents) > 2:
            opening = replace(prompt, messages=prompt.messages[:2])
            leads = self._render(opening, contents[:2]).startswith(pieces[0])
        return Tokenized(tokens, boundaries, boundaries[0] if leads and boundaries else 0)

    def fitted(self, prompt: Prompt, context: int, may_drop: bool) -> tuple[Tokenized, bool]:
        """The tokens, and whether the oldest turns had to be left out."""

        @cache
        def from_turn(start: int) -> Tokenized | None:
            kept = prompt.from_turn(start)
            if len(kept.flat()) > context * MOST_BYTES_PER_TOKEN:
                return None
            try:
                return self.tokenize(kept, context)
            except TooLong:
                return None

        def length(start: int) -> int:
            return len(kept.tokens) if (kept := from_turn(start)) else sys.maxsize

        start = 0
        if may_drop and length(start) > context:
            # Many templates refuse a chat that begins with the assistant. The reply needs room too.
            users = [at for at, message in enumerate(prompt.messages) if message.role == "user"]
            most = context * (1 - REPLY_SHARE)
            first = bisect_left(users, True, key=lambda at: length(at) <= most)
            start = users[min(first, len(users) - 1)] if users else 0
        kept = (may_drop and from_turn(start)) or self.tokenize(prompt.from_turn(start), context)
        if len(kept.tokens) > context:
            raise TooLong(len(kept.tokens), context)
        return kept, len(prompt.from_turn(start).messages) < len(prompt.messages)

    def _contents(self, prompt: Prompt, context: int) -> list[str]:
        contents, count = [], 0
        for message in prompt.messages:
            texts = []
            for segment in message.segments:
                text, tokens = self._counted(segment)
                if (count := count + tokens) > SURELY_TOO_LONG * context:
                    raise TooLong(count, context, is_rough=True)
                texts.append(_with_boundary(text) if segment.recurs else text)
            contents.append("".join(texts))
        return contents

    def _counted(self, segment: Segment) -> tuple[str, int]:
        """Its text, and about how many tokens that is. A short frame is not worth counting."""
        if not segment.frame:
            return self._defused(segment.text)
        is_long = len(segment.text) > PIECE_CHARACTERS
        return segment.text, self._vocabulary.survey(segment.text)[0] if is_long else 0

    def _defused(self, text: str) -> tuple[str, int]:
        """Splits whatever would be read as a control token. Ordinary text is left alone."""
        vocabulary = self._vocabulary
        while True:
            count, control = 0, set[int]()
            for part, times in Counter(text.split(SPLIT)).items():
                tokens, found = vocabulary.survey(part)
                count += times * tokens
                control |= found
            names = map(vocabulary.text, control)
            starts = [
                f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names if name[1:]
            ]
            defused = re.sub("|".join(starts), rf"\g<0>{SPLIT}", text) if starts else text
            if defused == text:
                return text, count
            text = defused

    def _tokens(self, text: str, bos: bool) -> list[int]:
        vocabulary = self._vocabulary
        first, *others = text.split(SPLIT)
        tokens = list(vocabulary.tokenize(first))
        for part in others:
            tokens += vocabulary.continuation(part)
        if bos and vocabulary.adds_bos and tokens[:1] != [vocabulary.bos]:
            tokens.insert(0, vocabulary.bos)
        return tokens

    def _render(self, prompt: Prompt, contents: list[str]) -> str:
        if not self._vocabulary.chat_template:
            message = "This model's file has no chat template. Use an instruction-tuned model."
            raise HotseatError(Fault.BAD_MODEL_FILE, message)
        messages = [
            {"role": message.role, "content": content}
            for message, content in zip(prompt.messages, contents, strict=True)
        ]
        try:
            return self._formatter(messages=messages, enable_thinking=prompt.think).prompt  # type: ignore[arg-type]
        except Exception as error:  # a template is a program, and can raise anything
            message = f"The model's chat template refused these messages: {str(error)!a}"
            raise invalid(message) from None

    @cached_property
    def _formatter(self) -> Jinja2ChatFormatter:
        vocabulary = self._vocabulary
        return Jinja2ChatFormatter(
            vocabulary.chat_template,
            eos_token=vocabulary.text(vocabulary.eos),
            bos_token=vocabulary.text(vocabulary.bos),
        )


def _with_boundary(text: str) -> str:
    body = text.rstrip()  # the mark must not keep a template from trimming
    return body + BOUNDARY + text[len(body) :] if body else text
