"""A prompt before it meets a tokenizer."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    frame: bool = False  # ours, so it may hold control tokens; otherwise it stays plain text
    recurs: bool = False  # other prompts may start with everything up to its end


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    segments: tuple[Segment, ...]


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: tuple[Message, ...]
    templated: bool = True  # False: the segments are the whole prompt, with no chat template

    def texts(self) -> Iterator[str]:
        return (segment.text for message in self.messages for segment in message.segments)
