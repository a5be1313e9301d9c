"""The live sequence: brings it to a prompt's end with as little computing as is safe."""

import math
from collections import abc
from contextlib import nullcontext
from typing import NamedTuple

from scheduler.engines.llamacpp.worker.checks import ReuseCheck
from scheduler.engines.llamacpp.worker.cuts import Cuts, text_ends
from scheduler.engines.llamacpp.worker.holds import FIRST_TURN, Holds, Saved
from scheduler.engines.llamacpp.worker.llama import LONG_STEP_TOKENS, Llama
from scheduler.engines.prefixes.choice import LEAST_GAIN_TOKENS, PrefixChooser, Tokenized
from scheduler.engines.prefixes.snapshots import Snapshot
from scheduler.engines.work import Call, Generate

RESTORE_COSTS_TOKENS = 8
COMPACT_EVERY_TOKENS = 8  # while generating


class Chat(NamedTuple):
    """The hold that a chat's next turn would start from."""

    job: str
    length: int


class Sequence:
    """The tokens that a context holds, and the ways to reuse them."""

    def __init__(
        self,
        llama: Llama,
        prefixes: PrefixChooser,
        holds: Holds,
        check: ReuseCheck,
        interrupted: abc.Callable[[], bool],
    ) -> None:
        self._interrupted = interrupted
        self._llama = llama
        self.prefixes, self.holds = prefixes, holds
        self._check = check
        self._restores = check.restores_match
        self._key: list[int] = []  # its tokens, as `Cuts` marks them
        self._live_chat: Chat | None = None  # not held yet
        self._reusable_tokens = 0  # computed just as a cold run of a longer prompt would have
        self._depth = math.inf  # the layers that all of its tokens have been through
        self.restores_exactly = check.restores_match  # were it saved at this point

    def twin(self, llama: Llama) -> "Sequence":
        holds = Holds(self.holds.most_bytes)
        return Sequence(llama, self.prefixes, holds, self._check, self._interrupted)

    def prefill(
        self, prompt: Tokenized, call: Call, depth: float = math.inf
    ) -> abc.Iterator[tuple[int, int]]:
        """Yields the tokens reused and evaluated after each step. The last leaves logits.

        `depth` is the number of layers that the caller needs.
        """
        holds, cuts = self.holds, self._cuts(prompt, call)
        self._hold_live_chat(cuts.key)
        self._live_chat, usable, needed_depth, start = None, cuts.places, depth, None
        while start is None:
            snapshot = self._longest_snapshot(cuts.key, usable)
            on_disk = snapshot.length if snapshot else 0
            worthy = (
                self.prefixes.to_write(prompt, call.job, on_disk, cuts.last)
                if self._restores
                else []
            )
            depth = math.inf if worthy else needed_depth  # a snapshot holds every layer
            if (start := self._reuse(cuts, snapshot, depth)) is None:
                usable = [cut for cut in usable if cut != on_disk]
        # Reuse may have run a few tokens past a prefix that is worth keeping.
        slack = LEAST_GAIN_TOKENS if self._llama.can_rewind else 0
        to_write = [length for length in worthy if length >= start - slack]
        if to_write and to_write[0] < start:
            self._cut_back(start := to_write[0])
        to_hold = [end for end in prompt.boundaries[-1:] if call.more_follow and end > 1]
        if not call.more_follow:
            holds.release(call.job)
        chat = self._chat(call, cuts, on_disk)

        fixed = () if self._check.splits_freely else cuts.places
        ends = {*to_write, *to_hold, *fixed, len(cuts.key)}
        long_steps = self._check.splits_freely and self._llama.can_abandon
        for end in sorted(end for end in ends if end >= start):
            while len(self._key) < end:
                # After one interruption the steps are short, so that many cannot undo its progress.
                self._llama.depth, self._depth = depth, min(self._depth, depth)
                long_steps = self._step(prompt.tokens, cuts.key, end, long=long_steps)
                yield start, max(0, len(self._key) - start)
            if end in to_write:
                self._write()
            if end in to_hold and all(len(s.key) != end for s in holds.held(cuts.key, depth)):
                self.hold(call.job)
            if chat and end == chat.length and not self._llama.can_rewind:
                self.hold(chat.job, is_chat=True)
        if self._llama.can_rewind:  # so a chat need not be copied until other work takes its place
            self._live_chat = chat

    def append(self, token: int) -> None:
        self._llama.decode([token], len(self._key), want_logits=True)
        self._key.append(token)
        self._settle(compact=len(self._key) % COMPACT_EVERY_TOKENS == 0)

    def save(self) -> Saved:
        return Saved(list(self._key), self._reusable_tokens, self._depth, self._llama.copy_state())

    def restore(self, saved: Saved) -> None:
        self._hold_live_chat(saved.key)
        self._llama.set_state(saved.state)
        self._key, self._reusable_tokens = list(saved.key), saved.reusable_tokens
        self._depth = saved.depth

    def clear(self) -> None:
        self._cut_back(0)

    def hold(self, job: str, *, is_chat: bool = False) -> None:
        if self._restores and 0 < len(self._key) == self._reusable_tokens:
            if is_chat:
                self.holds.release_earlier_turns(self._key)
            self.holds.hold(job, self._llama.state_bytes(), self.save, is_chat)

    def drop_snapshots(self) -> None:
        """Deletes those of the live tokens' prefixes."""
        lengths = list(range(len(self._key) + 1))
        while snapshot := self._longest_snapshot(self._key, lengths):
            snapshot.drop()
            del lengths[snapshot.length :]

    def _settle(self, *, compact: bool) -> None:
        """A restore moves a sliding window's cells, and sums then round differently: by up to 0.2
        in a log-probability. So every run moves them, at each point where one might be restored.
        """
        if not self._restores:
            return
        slid = 0 < self._llama.window_tokens < len(self._key)
        if slid and compact:
            self._llama.compact_window()
        self.restores_exactly = compact or not slid

    def _cuts(self, prompt: Tokenized, call: Call) -> Cuts:
        """A read has no next turn, so it is spared the short steps at its messages' ends."""
        llama, may_go_on = self._llama, isinstance(call.work, Generate)
        ends = text_ends(prompt.tokens, llama.vocabulary.is_control) if may_go_on else []
        return Cuts(prompt, ends, None if self._check.splits_freely else llama.step_tokens)

    def _chat(self, call: Call, cuts: Cuts, on_disk: int) -> Chat | None:
        if not isinstance(call.work, Generate) or cuts.history_end - on_disk < LEAST_GAIN_TOKENS:
            return None
        if any(message.role == "assistant" for message in call.work.prompt.messages):
            return Chat(call.job, cuts.history_end)
        return None if self._llama.can_rewind else Chat(FIRST_TURN, cuts.history_end)

    def _hold_live_chat(self, next_key: list[int]) -> None:
        """Unless what comes next goes on from it."""
        if self._live_chat is None:
            return
        job, length = self._live_chat
        if next_key[:length] != self._key[:length]:
            self._live_chat = None
            self._cut_back(length)
            self.hold(job, is_chat=True)

    def _step(self, tokens: list[int], key: list[int], limit: int, *, long: bool) -> bool:
        """Returns whether it was a long step that went through."""
        llama, begin = self._llama, len(self._key)
        end = min(limit, begin + (LONG_STEP_TOKENS if long else llama.step_tokens))
        # A lone token takes other kernels, which now and then moves a log-probability by 0.4.
        if self._check.splits_freely and end - begin == 1 and begin:
            self._cut_back(begin := begin - 1)
        with llama.abandoning_if(self._interrupted) if long else nullcontext():
            if not llama.decode(tokens[begin:end], begin, want_logits=end == len(tokens)):
                return False
        self._key += key[begin:end]
        if end > 1 if self._check.splits_freely else end < len(tokens):
            self._reusable_tokens = end
        self._settle(compact=end < len(tokens))
        return long

    def _reuse(self, cuts: Cuts, snapshot: Snapshot | None, depth: float) -> int | None:
        """Leaves the best known prefix live, and returns its length. None: the snapshot is bad."""
        live = cuts.last_shared(self._key, self._reusable_tokens)
        if self._depth < depth or (live < len(self._key) and not self._llama.can_rewind):
            live = 0
        holds = [one for one in self.holds.held(cuts.key, depth) if len(one.key) in cuts.places]
        held = max(holds, key=lambda saved: len(saved.key), default=None)
        in_memory = max(live, len(held.key) if held else 0)
        if snapshot and snapshot.length > in_memory + RESTORE_COSTS_TOKENS:
            return snapshot.length if self._restore_file(snapshot, cuts.key) else None
        if held and in_memory > live:
            self.restore(held)
        else:
            self._cut_back(live)
        return in_memory

    def _cut_back(self, length: int) -> None:
        if not length:
            self._llama.clear()
            self._depth = math.inf
        elif length < len(self._key):
            self._llama.rewind(length)
        self._key, self._reusable_tokens = self._key[:length], length

    def _longest_snapshot(self, key: list[int], lengths: abc.Sequence[int]) -> Snapshot | None:
        folder, identity = self.prefixes.folder, self.prefixes.identity
        return folder.longest(identity, key, lengths.__contains__) if self._restores else None

    def _restore_file(self, snapshot: Snapshot, key: list[int]) -> bool:
        if snapshot.is_intact():
            self.clear()
            if self._llama.load_file(snapshot.path, snapshot.length):
                self._key, self._reusable_tokens = key[: snapshot.length], snapshot.length
                snapshot.mark_used()
                return True
        snapshot.drop()
        return False

    def _write(self) -> None:
        assert self._depth == math.inf
        prefixes, llama = self.prefixes, self._llama
        size_bytes = llama.state_bytes() + 64  # the file adds a short header
        prefixes.folder.write(prefixes.identity, self._key, size_bytes, llama.save_file)
