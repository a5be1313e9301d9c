"""Seeded strategies for input that is nearly right."""

from contextlib import suppress
from copy import deepcopy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


EDGES = [0, -1, 1, 0.5, 2**31, 2**63, 10**400, 1e308, -1e308, 1e-320, "", " ", "\0", "9" * 5000]
scalars = st.sampled_from([None, True, False, *EDGES]) | st.floats() | st.text(max_size=8)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)


def spliced(*pieces, most=30):
    """Text made of the pieces that a parser looks for, and a little of anything."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=most).map("".join)


def _places(value, path=()):
    inner = value.items() if isinstance(value, dict) else ()
    for key, item in enumerate(value) if isinstance(value, list) else inner:
        yield (*path, key)
        yield from _places(item, (*path, key))


@st.composite
def altered(draw, document):
    """The document with a value or two replaced or removed."""
    document = deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        *path, last = draw(st.sampled_from(list(_places(document)) or [("key",)]))
        parent = document
        for key in path:
            parent = parent[key]
        if draw(st.integers(0, 5)):
            parent[last] = draw(scalars | values)
        else:
            with suppress(KeyError):
                del parent[last]
    return document


@st.composite
def damaged(draw, data):
    """The bytes with a few stretches overwritten, and perhaps cut short."""
    changed = bytearray(data)
    used = [at for at, byte in enumerate(data) if byte]
    for _ in range(draw(st.integers(1, 3))):
        at, new = draw(st.sampled_from(used)), draw(st.binary(min_size=1, max_size=4))
        changed[at : at + len(new)] = new
    return bytes(changed[: draw(st.sampled_from([None] * 7 + [at]))])


LESSON = {
    "version": 1,
    "name": "spam",
    "taught_at_s": 1,
    "question": {"type": "noul", "instructions": "Is it spam?"},
    "is_family": False,
    "threshold": 0.5,
    "at_least": None,
    "close_log_odds": 1,
    "asks_judge": True,
    "judge_is_no_worse": False,
    "generator": {
        "model": "gen",
        "fingerprint": "f",
        "prompt_digest": "d",
        "calibration": {"slope": 1, "offsets": [0, 0]},
        "head": {"layer": 1, "layers": 2, "weights": "AAAAAAAAAAA=", "offsets": [0, 0]},
    },
    "judge": None,
    "rows": ["abc"],
}
