"""The period as series over the same slots. A reading is None where no sample fell."""

from collections import defaultdict

from scheduler.aliases import Json
from scheduler.reports.period.records import MemorySlot, Records
from scheduler.reports.period.switches import PastStay

READINGS = MemorySlot._fields[MemorySlot._fields.index("stage") :]


def timeline(records: Records, stays: list[PastStay]) -> Json:
    slot_s = records.slot_s
    first = int(records.since_s // slot_s)
    count = max(1, int(records.until_s // slot_s) - first + 1)

    def place(at_s: float) -> int:
        return min(max(0, int(at_s // slot_s) - first), count - 1)

    readings: dict[str, list[float | None]] = {name: [None] * count for name in READINGS}
    for level in records.levels:
        index = place(level.at_s)
        for name, series in readings.items():
            worse, old = min if name == "room_bytes" else max, series[index]
            new = getattr(level, name)
            series[index] = new if old is None else worse(old, new)

    names = ("footprint_bytes", "resident_s", "computing_s")
    models: defaultdict[str, dict[str, list[float]]]
    models = defaultdict(lambda: {name: [0.0] * count for name in names})
    for held in records.of("held"):
        footprints, index = models[held.model]["footprint_bytes"], place(held.at_s)
        footprints[index] = max(footprints[index], held.most)
    for stay in stays:
        for index in range(place(stay.from_s), place(stay.until_s) + 1):
            start_s = (first + index) * slot_s
            overlap_s = min(stay.until_s, start_s + slot_s) - max(stay.from_s, start_s)
            models[stay.model]["resident_s"][index] += max(0, overlap_s)
    for work in records.of("finished"):
        models[work.model]["computing_s"][place(work.at_s)] += work.seconds
    for model in models.values():
        _spread(model["computing_s"], model["resident_s"])
    return {
        "slot_s": slot_s,
        "at_s": [(first + index) * slot_s for index in range(count)],
        **readings,
        "models": dict(sorted(models.items())),
    }


def _spread(computing_s: list[float], resident_s: list[float]) -> None:
    """Work is counted when it ends, so what its last slot cannot hold goes to those before."""
    carried_s = 0.0
    for index in reversed(range(len(computing_s))):
        owed_s = computing_s[index] + carried_s
        computing_s[index] = min(owed_s, resident_s[index])
        carried_s = owed_s - computing_s[index]
