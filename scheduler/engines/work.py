"""What an engine is asked to compute, and what it sends back."""

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

from scheduler.aliases import Json
from scheduler.core.tasks import Usage
from scheduler.errors import Fault, HotseatError

USUAL_BYTES_PER_TOKEN = 4.0
# No real text is this dense, so a longer prompt cannot fit, and need not be tokenised.
MOST_BYTES_PER_TOKEN = 32
MOST_WORDS_PER_TOKEN = 1.5  # tokenizers split at white space, but for a few tokens
MOST_LABEL_MASS = 1.01  # engines round, some in half precision
Label = tuple[str, ...]  # its spellings
Headers = tuple[tuple[bytes, bytes], ...]
Cut = Literal["end_of_input", "oldest_turns", "part_of_prompt"]  # what did not fit the context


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
    """A prompt before it meets a tokenizer."""

    messages: tuple[Message, ...]
    templated: bool = True  # False: the segments are the whole prompt, with no chat template
    bos: bool = True  # False: no token is put in front, even if the model usually has one
    think: bool = False

    @staticmethod
    def of(*texts: str, frame: bool = False, **options: bool) -> "Prompt":
        """A user's message for each text."""
        return Prompt(tuple(Message("user", (Segment(text, frame),)) for text in texts), **options)

    def texts(self) -> Iterator[str]:
        return (segment.text for message in self.messages for segment in message.segments)

    def from_turn(self, start: int) -> "Prompt":
        """Without the messages before this one. As in Ollama, system messages stay."""
        system = (message for message in self.messages[:start] if message.role == "system")
        return replace(self, messages=(*system, *self.messages[start:]))

    def characters(self) -> int:
        return sum(map(len, self.texts()))

    def flat(self) -> bytes:
        """For measuring and comparing."""
        return "\0".join(self.texts()).encode()


def shared_length(first: bytes, second: bytes) -> int:
    view, lengths = memoryview(second), range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: not first.startswith(view[:length]))


@dataclass(frozen=True, slots=True)
class Head:
    """A linear map from one layer's hidden state, scaled to length 1, to the options' scores."""

    layer: int  # counted from 1; the pass stops there
    layers: int
    weights: bytes  # little-endian float32, a row for each option
    offsets: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Read:
    """One prefill, and then the probability of each label at the next position."""

    prompt: Prompt
    labels: tuple[Label, ...]
    head: Head | None = None  # read in place of the labels
    shows_hidden: bool = False

    @property
    def needs_hidden_states(self) -> bool:
        return self.head is not None or self.shows_hidden

    @property
    def depth_share(self) -> float:
        return min(1, self.head.layer / max(1, self.head.layers)) if self.head else 1


@dataclass(frozen=True, slots=True)
class Hidden:
    """What a head can be fitted on."""

    layers: int
    states: Mapping[int, bytes]  # by layer, as a head takes them: little-endian float32


@dataclass(frozen=True, slots=True)
class Reading:
    """The result of a read."""

    log_probabilities: tuple[float, ...]  # of each label, over the whole vocabulary
    # For each label that the engine could not see: the most that its log-probability can be.
    bounds: Mapping[int, float] = field(default_factory=dict)
    hidden: Hidden | None = None
    prompt_tokens: int = 0  # the daemon fills this in from the call's usage

    def is_possible_for(self, read: Read) -> bool:
        """False of what a failed computation leaves. Finite logits never give an infinity."""
        scores, bounds = self.log_probabilities, self.bounds
        states = self.hidden.states.values() if self.hidden else ()
        numbers = (*scores, *bounds.values(), *(sum(array("f", state)) for state in states))
        if not all(map(math.isfinite, numbers)):
            return False
        if read.head:  # whose scores are not log-probabilities
            return len(scores) == len(read.head.offsets)
        is_whole = len(scores) == len(read.labels)
        return is_whole and max(scores) < math.log(MOST_LABEL_MASS) and self.mass < MOST_LABEL_MASS

    @property
    def mass(self) -> float:
        scores = enumerate(self.log_probabilities)
        return sum(math.exp(score) for label, score in scores if label not in self.bounds)


NO_PROMPT = Prompt(())


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 1
    top_p: float = 1
    top_k: int = 0
    min_p: float = 0
    repeat_penalty: float = 1
    frequency_penalty: float = 0
    presence_penalty: float = 0
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Generate:
    prompt: Prompt
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None: no log-probabilities at all
    schema: Mapping[str, Any] | None = None
    may_drop_turns: bool = False  # its oldest, if the prompt does not fit
    is_streamed: bool = True  # False: nobody reads its text before the end


@dataclass(frozen=True, slots=True)
class Embed:
    prompt: Prompt  # a message for each text
    truncate: bool
    dimensions: int | None


@dataclass(frozen=True, slots=True)
class LoadOnly:
    """Asks only that the model be resident. It never reaches an engine."""

    prompt: Prompt = NO_PROMPT


@dataclass(frozen=True, slots=True)
class LoadWish:
    """How a request would like its model to be loaded. The settings overrule it."""

    context: int = 0  # 0: the engine's default
    runner: str | None = None


class RequestHead(NamedTuple):
    method: str
    path: str
    query: bytes = b""
    headers: Headers = ((b"content-type", b"application/json"),)


@dataclass(frozen=True, slots=True)
class Relay:
    """A caller's request, for an engine that speaks its format. The rest is what we read in it."""

    TOOLS_ROLE: ClassVar[str] = "tools"  # of the prompt's message that holds their definitions

    head: RequestHead
    fields: Json
    name: str  # the model's, for the reply
    prompt: Prompt  # for estimates
    form: Callable[[str], bytes] | None = None  # a body that is not JSON, given the model's name
    embeds: bool = False
    max_tokens: int | None = None
    silent_tokens: int | None = None  # that it may write before it sends any. None: no limit.
    wish: LoadWish = LoadWish()
    keep_alive_s: float | None = None
    is_plain_text: bool = False  # so a control token that it spells out stays text


Work = Read | Generate | Embed | LoadOnly | Relay


@dataclass(frozen=True, slots=True)
class Call:
    """One piece of work, as its engine gets it."""

    id: int
    job: str
    work: Work
    more_follow: bool = False  # its job has further reads waiting for this model


@dataclass(frozen=True, slots=True)
class Order:
    """For a call that has begun. Only an engine with the trait `can_pause` gets the first two."""

    what: Literal["pause", "resume", "stop"]
    call_id: int


@dataclass(frozen=True, slots=True)
class TokenOdds:
    piece: bytes
    log_probability: float
    top: tuple["TokenOdds", ...] = ()


class ReplyHead(NamedTuple):
    status: int
    headers: Headers
    is_stream: bool


@dataclass(frozen=True, slots=True)
class ReplyPiece:
    """Some of an engine's own reply to a relayed request. A reply that is not a stream is one."""

    head: ReplyHead
    data: bytes
    is_last: bool = False
    object_end: int | None = None  # where a field can be added to the object that ends the text


class RelayedError(HotseatError):
    """An engine's own refusal of a relayed request, for the caller to get."""

    def __init__(self, fault: Fault, message: str, head: ReplyHead, data: bytes) -> None:
        super().__init__(fault, message)
        self.head, self.data = head, data


class TooLong(HotseatError):
    """The refusal of a prompt whose tokens have been counted."""

    def __init__(self, tokens: int, context: int, is_rough: bool = False) -> None:
        super().__init__(
            Fault.PROMPT_TOO_LONG,
            f"The prompt has {'at least about ' * is_rough}{tokens} tokens and the model's context "
            f"holds {context}. "
            "Nothing was cut: shorten it, or raise `context` if the model allows more.",
        )
        self.args = tokens, context, is_rough  # from which pickle makes it again


def counts_in(error: HotseatError) -> tuple[int, int] | None:
    """The tokens and the context of a `TooLong`, or of a plain error with its message."""
    found = re.search(r"(\d+) tokens and the model's context holds (\d+)", error.message)
    return (int(found[1]), int(found[2])) if found else None


class CutOff(HotseatError):
    """The engine went away during a request, which may be what brought it down."""


@dataclass(frozen=True, slots=True)
class Step:
    """A short piece of work is done. The usage is the call's so far."""

    usage: Usage
    text: str = ""
    odds: tuple[TokenOdds, ...] = ()
    thinking: str = ""
    piece: ReplyPiece | None = None  # in place of those, for a relayed request
    cut: Cut | None = None


@dataclass(frozen=True, slots=True)
class Suspended:
    """The call has paused, and waits for `resume`."""


@dataclass(frozen=True, slots=True)
class Vectors:
    embeddings: list[list[float]]


FinishReason = Literal["stop", "length"]


Outcome = Reading | Vectors | FinishReason | ReplyPiece


@dataclass(frozen=True, slots=True)
class Done:
    outcome: Outcome


CallEvent = Step | Suspended | Done
