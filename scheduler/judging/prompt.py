"""A prompt before it meets a tokenizer."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

USUAL_BYTES_PER_TOKEN = 4.0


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
    bos: bool = True  # False: no token is put in front, even if the model usually has one
    think: bool = False

    def texts(self) -> Iterator[str]:
        return (segment.text for message in self.messages for segment in message.segments)

    def flat(self) -> bytes:
        """For measuring and comparing."""
        return "\0".join(self.texts()).encode()


def shared_length(first: bytes, second: bytes) -> int:
    view, lengths = memoryview(second), range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: not first.startswith(view[:length]))
