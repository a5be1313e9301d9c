"""A small model of how macOS manages 16 GiB. It answers the real reader with raw counters.

From XNU's source come the thresholds of the pressure levels and of swapping, the least file cache,
what each counter counts, and the repeated answers. The speeds and ratios are guesses. Memory is a
fluid here, with no single pages. It thrashes by itself when what is in use does not fit.
"""

from collections import Counter
from dataclasses import dataclass

from scheduler.units import GIB, MIB
from tests.support.m1 import laid_out

PAGE = 16384
TOTAL = 16 * GIB
SYSTEM_WIRED = 2.2 * GIB
LEAST_FREE = 64 * MIB
LEAST_FILE_SHARE = 10 / 27  # of what is neither wired nor compressed
# The compressor's share of unwired memory.
WARN_ENDS, WARN, SWAPS, CRITICAL_ENDS, CRITICAL = 0.4, 0.5, 0.6, 0.6, 0.657
WIRED_FOR_S = 180
FILE_PER_S, SWAP_PER_S, COMPRESS_PER_S, TIDY_PER_S = 1.4e9, 500 * MIB, 1.5 * GIB, 150 * MIB
MOST_SLOWDOWN = 10
# The offsets of `vm_statistics64`'s totals.
TOTALS = {"pageins": 32, "decompressions": 96, "compressions": 104, "swapins": 112, "swapouts": 120}


@dataclass(eq=False)
class Region:
    """A program's memory, or a mapped file. Compressed and swapped bytes count at full size."""

    size: float
    is_file: bool = False
    ratio: float = 2.5  # by which it compresses
    hot: float = 0  # is used all the time, so it comes straight back if it is taken away
    wanted: float = 0  # is about to be used once
    resident: float = 0
    compressed: float = 0
    swapped: float = 0
    wired: float = 0  # of what is resident
    wires: float = 0  # the GPU holds on to this much of it, as it comes in
    taken: float = 0  # of the hot part, and not yet back

    @property
    def cold(self):
        return max(0, self.resident - max(self.hot, self.wired))


class Xnu:
    def __init__(self, rng, stale_share):
        self.rng, self.stale_share = rng, stale_share
        self.files = Region(float("inf"), is_file=True, resident=3 * GIB)
        self.regions = [self.files]
        self.processes = {}  # the anonymous regions of each pid
        self.totals = Counter(dict.fromkeys(TOTALS, 20 * GIB))
        self.now_s, self.level, self.to_tidy = 0.0, 1, 0.0
        self.refault_share = 0.0  # of the last tick, spent on bringing hot pages back
        self._answer, self._repeats_until_s = b"", -1

    def add(self, region):
        self.regions.append(region)
        return region

    def end(self, region):
        """Its holes in the swap files make the kernel move what else is in them."""
        self.regions.remove(region)
        self.to_tidy = min(self.to_tidy + region.swapped / region.ratio, 2 * GIB)

    @property
    def slowdown(self):
        return 1 / (1 - self.refault_share * (1 - 1 / MOST_SLOWDOWN))

    def tick(self, seconds):
        self.now_s += seconds
        spent_s = 0.0
        # Those who fault share the pager's time, and hot pages may be lost and fetched many times.
        for _ in range(4):
            if not (
                asking := [one for one in self.regions if one.wanted or one.resident < one.hot]
            ):
                break
            for region in asking if self._free() > 0 else ():  # or they wait for the swapper
                spent_s += self._bring_in(region, seconds / 4 / len(asking))
            self._make_room()
        self.refault_share = min(1, spent_s / seconds)
        self._swap(seconds)

    def sleep(self):
        """The clock stands still, while hibernation and the wakes in between move gigabytes."""
        for region in self.regions:
            region.wired = 0
            self._take(region, region.resident * 0.8)
            region.taken = 0
        for name in TOTALS:
            self.totals[name] += self.rng.uniform(2, 4) * GIB

    def _bring_in(self, region, seconds):
        """Returns the time that went on pages which had been taken while in use."""
        away = region.compressed + region.swapped
        missing = max(region.hot - region.resident, region.wanted)
        fresh = region.size - region.resident - away
        if region.is_file:
            per_s, amount = FILE_PER_S, min(missing, FILE_PER_S * seconds, fresh)
            self.totals["pageins"] += amount
        elif fresh > 1:
            per_s, amount = COMPRESS_PER_S, min(missing, COMPRESS_PER_S * seconds, fresh)
        else:
            on_disk = region.swapped / (away or 1)
            per_s = 1 / (2 / COMPRESS_PER_S + on_disk / SWAP_PER_S)
            amount = min(missing, per_s * seconds, away)
            region.swapped -= amount * on_disk
            region.compressed -= amount * (1 - on_disk)
            self.totals["swapins"] += amount * on_disk / region.ratio
            self.totals["decompressions"] += amount
        region.resident += amount
        region.wired = min(region.wires, region.resident)
        region.wanted = max(0, region.wanted - amount) if amount > 1 else 0
        again = min(amount, region.taken)
        region.taken -= again
        return again / per_s

    def _make_room(self):
        """Half from files and half from idle programs, until little file cache is left."""
        while (short := LEAST_FREE - self._free()) > MIB:
            files = [one for one in self.regions if one.is_file]
            programs = [one for one in self.regions if not one.is_file]
            cached = sum(one.resident - one.wired for one in files)
            spare = cached - LEAST_FILE_SHARE * (self._unwired() - self._compressor())
            got = self._take_cold(files, min(short / 2, spare)) + self._take_cold(programs, short)
            got = got or self._take_cold(files, min(short, spare))
            if not (got or self._take_hot(programs, short) or self._take_hot(files, short)):
                return

    def _take_cold(self, regions, amount):
        return self._take_evenly({one: one.cold for one in regions}, amount)

    def _take_hot(self, regions, amount):
        return self._take_evenly({one: one.resident - one.wired for one in regions}, amount)

    def _take_evenly(self, offers, amount):
        if amount <= 0 or (offered := sum(offers.values())) < PAGE:
            return 0
        for region, offer in offers.items():
            self._take(region, offer * min(1, amount / offered))
        return min(amount, offered)

    def _take(self, region, amount):
        region.taken += max(0, amount - region.cold)
        region.resident -= amount
        if not region.is_file:
            region.compressed += amount
            self.totals["compressions"] += amount

    def _swap(self, seconds):
        compressor, unwired = self._compressor(), self._unwired()
        share = compressor / unwired
        if share > SWAPS:
            out = min(compressor - SWAPS * unwired, SWAP_PER_S * seconds)
            self.totals["swapouts"] += out
            for region in self.regions:
                moved = region.compressed * out / compressor
                region.compressed, region.swapped = (
                    region.compressed - moved,
                    region.swapped + moved,
                )
        if tidied := min(self.to_tidy, TIDY_PER_S * seconds):
            self.to_tidy -= tidied
            self.totals.update(swapins=tidied, swapouts=tidied)
        if share >= CRITICAL or (self.level == 4 and share > CRITICAL_ENDS):
            self.level = 4
        else:
            self.level = 2 if share >= WARN or (self.level > 1 and share > WARN_ENDS) else 1

    def _unwired(self):
        return TOTAL - SYSTEM_WIRED - sum(one.wired for one in self.regions)

    def _compressor(self):
        return sum(one.compressed / one.ratio for one in self.regions)

    def _free(self):
        used = sum(one.resident + one.compressed / one.ratio for one in self.regions)
        return TOTAL - SYSTEM_WIRED - used

    def swap_used(self):
        return sum(one.swapped / one.ratio for one in self.regions)

    # What follows is `macos.Kernel`.

    def page_bytes(self):
        return PAGE

    def sysctl(self, name):
        if name == "vm.swapusage":
            return laid_out(32, {16: (8, int(self.swap_used()))})
        known = {"hw.memsize": TOTAL, "hw.optional.arm64": 1}
        value = self.level if name == "kern.memorystatus_vm_pressure_level" else known.get(name)
        return b"" if value is None else value.to_bytes(8, "little")

    def vm_statistics(self):
        """When other monitors have used up a second's answers, the last one is repeated."""
        if self.now_s >= self._repeats_until_s:
            if self.rng.random() < self.stale_share:
                self._repeats_until_s = self.now_s + 1.01
            cached = sum(one.resident - one.wired for one in self.regions if one.is_file)
            levels = {0: self._free(), 12: TOTAL - self._unwired(), 128: self._compressor()}
            fields = {at: (4, max(0, int(n / PAGE))) for at, n in (levels | {136: cached}).items()}
            fields |= {at: (8, int(self.totals[name] / PAGE)) for name, at in TOTALS.items()}
            self._answer = laid_out(152, fields)
        return self._answer

    def rusage(self, pid):
        """`phys_footprint` counts what is compressed or swapped, and leaves out mapped files."""
        held = sum(one.resident + one.compressed + one.swapped for one in self.processes[pid])
        return laid_out(296, {72: (8, int(held))})
