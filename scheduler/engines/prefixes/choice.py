"""Which prefixes are worth a snapshot.

Only a system prompt, or a prefix seen in two requests, reaches the disk.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.engines.work import shared_length

# A snapshot holds its whole prefix, so one that saves little more than a shorter one is waste.
LEAST_GAIN_TOKENS = 32
LEAST_GAIN_SHARE = 1 / 8
# Past this many unused snapshots in a day, a prefix must prove itself before it is written.
UNUSED_PER_DAY = 16
UNUSED_SHARE = 0.5  # of the folder, which may hold fewer of a large model's
SIGHTINGS_WHEN_WASTEFUL = 3
RECENT_PROMPTS = 32


@dataclass(frozen=True, slots=True)
class Tokenized:
    tokens: list[int]
    boundaries: list[int]  # lengths of the prefixes that may recur, in order
    system_tokens: int = 0  # the length of the prefix that is only a system prompt


@dataclass(frozen=True, slots=True)
class Seen:
    job: str
    tokens: "array[int]"


class RecentPrompts(dict[str, "array[int]"]):
    """The latest prompt of each recent job. They stay in memory, from one load to the next."""

    def add(self, seen: Seen) -> None:
        self.pop(seen.job, None)
        self[seen.job] = seen.tokens
        if len(self) > RECENT_PROMPTS:
            del self[next(iter(self))]


@dataclass(frozen=True, slots=True)
class PrefixChooser:
    """Chooses which prefixes of one model's prompts are written to disk."""

    identity: str
    folder: SnapshotFolder
    recent: RecentPrompts

    def to_write(
        self, prompt: Tokenized, job: str, on_disk: int, last_cut: Callable[[int], int]
    ) -> list[int]:
        """Their lengths. `on_disk` is that of the longest snapshot which this prompt already has.

        `last_cut` gives the last place, up to a length, at which the engine can save its state.
        """
        chosen = []
        for length in map(last_cut, self._recurring(prompt, job, on_disk)):
            if _is_worth_writing(length, on_disk):
                chosen.append(on_disk := length)
        return chosen

    def _recurring(self, prompt: Tokenized, job: str, on_disk: int) -> list[int]:
        if not self.folder.size_bytes:
            return []
        tokens = array("i", prompt.tokens[:-1])
        others = (seen for other, seen in self.recent.items() if other != job)
        shared = sorted((common_length(tokens, seen) for seen in others), reverse=True)
        lengths = [prompt.system_tokens, *shared[:1]]
        if not any(_is_worth_writing(length, on_disk) for length in lengths):
            return []
        if self.folder.written_today() >= self.folder.bytes_per_day:
            return []
        unused = self.folder.never_restored_in_a_day(self.identity)
        if len(unused) >= UNUSED_PER_DAY or sum(unused) >= UNUSED_SHARE * self.folder.size_bytes:
            lengths = shared[SIGHTINGS_WHEN_WASTEFUL - 2 :][:1]
        return sorted({_at_boundary(length, prompt) for length in lengths})


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    packed = array("i", first), array("i", second)
    return shared_length(*map(bytes, packed)) // packed[0].itemsize


def _is_worth_writing(length: int, on_disk: int) -> bool:
    return length - on_disk >= max(LEAST_GAIN_TOKENS, length * LEAST_GAIN_SHARE)


def _at_boundary(length: int, prompt: Tokenized) -> int:
    """A few shared tokens past a boundary are chance, and would fail to match next time."""
    near = (end for end in prompt.boundaries if 0 <= length - end < LEAST_GAIN_TOKENS)
    return max(near, default=length)
