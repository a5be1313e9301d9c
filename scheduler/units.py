"""Sizes and times, for code and for people."""

MIB = 1 << 20
GIB = 1 << 30


def size(count_bytes: float) -> str:
    if abs(count_bytes) >= GIB:
        return f"{count_bytes / GIB:.2f} GiB"
    return f"{count_bytes / MIB:.0f} MiB"


def duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
