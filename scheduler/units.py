"""Sizes, for code and for people."""

MIB = 1 << 20
GIB = 1 << 30


def size(count_bytes: float) -> str:
    if abs(count_bytes) >= GIB:
        return f"{count_bytes / GIB:.2f} GiB"
    return f"{count_bytes / MIB:.0f} MiB"
