"""The live sequence: brings it to a prompt's end with as little computing as is safe."""

import math
from bisect import bisect_right
from collections import abc
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

from scheduler.engines.llamacpp.worker.checks import ReuseCheck
from scheduler.engines.llamacpp.worker.holds import Holds, Saved
from scheduler.engines.llamacpp.worker.llama import LONG_STEP_TOKENS, Llama
from scheduler.engines.prefixes.choice import (
    LEAST_GAIN_TOKENS,
    PrefixChooser,
    Tokenized,
    common_length,
)
from scheduler.engines.prefixes.snapshots import Snapshot
from scheduler.engines.work import Call

RESTORE_COSTS_TOKENS = 8
COMPACT_EVERY_TOKENS = 8  # while generating


class Sequence:
    """The tokens that a context holds, and the ways to reuse them."""

    def __init__(
        self,
        llama: Llama,
        prefixes: PrefixChooser,
        check: ReuseCheck,
        interrupted: abc.Callable[[], bool],
    ) -> None:
        self._interrupted = interrupted
        self._llama = llama
        self.prefixes, self.holds = prefixes, Holds()
        self._check = check
        self._restores = check.restores_match
        self._tokens: list[int] = []
        self._reusable_tokens = 0  # computed just as a cold run of a longer prompt would have
        self._depth = math.inf  # the layers that all of its tokens have been through
        self.restores_exactly = check.restores_match  # were it saved at this point

    def twin(self, llama: Llama) -> "Sequence":
        return Sequence(llama, self.prefixes, self._check, self._interrupted)

    def prefill(
        self, prompt: Tokenized, call: Call, depth: float = math.inf
    ) -> abc.Iterator[tuple[int, int]]:
        """Yields the tokens reused and evaluated after each step. The last leaves logits.

        `depth` is the number of layers that the caller needs.
        """
        tokens, holds = prompt.tokens, self.holds
        cuts, needed_depth, start = self._cuts(prompt), depth, None
        usable, last_cut = cuts, partial(_last_cut, cuts)
        while start is None:
            snapshot = self._longest_snapshot(tokens, usable)
            on_disk = snapshot.length if snapshot else 0
            worthy = (
                self.prefixes.to_write(prompt, call.job, on_disk, last_cut)
                if self._restores
                else []
            )
            depth = math.inf if worthy else needed_depth  # a snapshot holds every layer
            if (start := self._reuse(tokens, cuts, snapshot, depth)) is None:
                usable = [cut for cut in usable if cut != on_disk]
        # Reuse may have run a few tokens past a prefix that is worth keeping.
        slack = LEAST_GAIN_TOKENS if self._llama.can_rewind else 0
        to_write = [length for length in worthy if length >= start - slack]
        if to_write and to_write[0] < start:
            self._cut_back(start := to_write[0])
        to_hold = [end for end in prompt.boundaries[-1:] if call.more_follow and end > 1]
        if not call.more_follow:
            holds.release(call.job)

        ends = {*to_write, *to_hold, len(tokens), *(() if self._check.splits_freely else cuts)}
        long_steps = self._check.splits_freely and self._llama.can_abandon
        for end in sorted(end for end in ends if end >= start):
            while len(self._tokens) < end:
                # After one interruption the steps are short, so that many cannot undo its progress.
                self._llama.depth, self._depth = depth, min(self._depth, depth)
                long_steps = self._step(tokens, end, long=long_steps)
                yield start, max(0, len(self._tokens) - start)
            if end in to_write:
                self._write()
            if end in to_hold and all(len(s.tokens) != end for s in holds.held(tokens, depth)):
                self.hold(call.job)

    def append(self, token: int) -> None:
        self._llama.decode([token], len(self._tokens), want_logits=True)
        self._tokens.append(token)
        self._settle(compact=len(self._tokens) % COMPACT_EVERY_TOKENS == 0)

    def save(self) -> Saved:
        return Saved(
            list(self._tokens), self._reusable_tokens, self._depth, self._llama.copy_state()
        )

    def restore(self, saved: Saved) -> None:
        self._llama.set_state(saved.state)
        self._tokens, self._reusable_tokens = list(saved.tokens), saved.reusable_tokens
        self._depth = saved.depth

    def clear(self) -> None:
        self._cut_back(0)

    def hold(self, job: str) -> None:
        if self._restores and 0 < len(self._tokens) == self._reusable_tokens:
            self.holds.hold(job, self.save())

    def drop_snapshots(self) -> None:
        """Deletes those of the live tokens' prefixes."""
        lengths = list(range(len(self._tokens) + 1))
        while snapshot := self._longest_snapshot(self._tokens, lengths):
            snapshot.drop()
            del lengths[snapshot.length :]

    def _settle(self, *, compact: bool) -> None:
        """A restore moves a sliding window's cells, and sums then round differently: by up to 0.2
        in a log-probability. So every run moves them, at each point where one might be restored.
        """
        if not self._restores:
            return
        slid = 0 < self._llama.window_tokens < len(self._tokens)
        if slid and compact:
            self._llama.compact_window()
        self.restores_exactly = compact or not slid

    def _cuts(self, prompt: Tokenized) -> abc.Sequence[int]:
        """Where this prompt may be split and resumed. Logits need at least one fresh token.

        Where splitting changes the result, cold and warm runs must split at the same places.
        """
        length = len(prompt.tokens)
        if self._check.splits_freely:
            return range(length)
        edges = sorted({0, *prompt.boundaries, length})
        step = self._llama.step_tokens
        return [cut for begin, end in pairwise(edges) for cut in range(begin, end, step)]

    def _step(self, tokens: list[int], limit: int, *, long: bool) -> bool:
        """Returns whether it was a long step that went through."""
        llama, begin = self._llama, len(self._tokens)
        end = min(limit, begin + (LONG_STEP_TOKENS if long else llama.step_tokens))
        # A lone token takes other kernels, which now and then moves a log-probability by 0.4.
        if self._check.splits_freely and end - begin == 1 and begin:
            self._cut_back(begin := begin - 1)
        with llama.abandoning_if(self._interrupted) if long else nullcontext():
            if not llama.decode(tokens[begin:end], begin, want_logits=end == len(tokens)):
                return False
        self._tokens += tokens[begin:end]
        if end > 1 if self._check.splits_freely else end < len(tokens):
            self._reusable_tokens = end
        self._settle(compact=end < len(tokens))
        return long

    def _reuse(
        self, tokens: list[int], cuts: abc.Sequence[int], snapshot: Snapshot | None, depth: float
    ) -> int | None:
        """Leaves the best known prefix live, and returns its length. None: the snapshot is bad."""
        live = _last_cut(cuts, min(common_length(self._tokens, tokens), self._reusable_tokens))
        if self._depth < depth or (live < len(self._tokens) and not self._llama.can_rewind):
            live = 0
        holds = [saved for saved in self.holds.held(tokens, depth) if len(saved.tokens) in cuts]
        held = max(holds, key=lambda saved: len(saved.tokens), default=None)
        in_memory = max(live, len(held.tokens) if held else 0)
        if snapshot and snapshot.length > in_memory + RESTORE_COSTS_TOKENS:
            return snapshot.length if self._restore_file(snapshot, tokens) else None
        if held and in_memory > live:
            self.restore(held)
        else:
            self._cut_back(live)
        return in_memory

    def _cut_back(self, length: int) -> None:
        if not length:
            self._llama.clear()
            self._depth = math.inf
        elif length < len(self._tokens):
            self._llama.rewind(length)
        self._tokens, self._reusable_tokens = self._tokens[:length], length

    def _longest_snapshot(self, tokens: list[int], cuts: abc.Sequence[int]) -> Snapshot | None:
        folder, identity = self.prefixes.folder, self.prefixes.identity
        return folder.longest(identity, tokens, cuts.__contains__) if self._restores else None

    def _restore_file(self, snapshot: Snapshot, tokens: list[int]) -> bool:
        if snapshot.is_intact():
            self.clear()
            if self._llama.load_file(snapshot.path, snapshot.length):
                self._tokens, self._reusable_tokens = tokens[: snapshot.length], snapshot.length
                snapshot.mark_used()
                return True
        snapshot.drop()
        return False

    def _write(self) -> None:
        assert self._depth == math.inf
        prefixes, llama = self.prefixes, self._llama
        size_bytes = llama.state_bytes() + 64  # the file adds a short header
        prefixes.folder.write(prefixes.identity, self._tokens, size_bytes, llama.save_file)


def _last_cut(cuts: abc.Sequence[int], limit: int) -> int:
    return cuts[bisect_right(cuts, limit) - 1]
