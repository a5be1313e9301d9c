"""The history in five-minute slots, which outlast the events and samples that they sum.

One request of 54 questions is over 200 events, so a busy agent's events reach back only days.
"""

import math
import sqlite3
from collections.abc import Mapping

SLOT_S = 300
MOST_ROWS = {"tallies": 400_000, "changes": 300_000, "levels": 20_000}
ROWS_AT_A_TIME = 20_000  # so that catching up on an old file never holds up a write for long
LONGEST_SAMPLE_GAP_S = 30  # past this, the daemon was down or the machine asleep
SHORTEST_WAIT_S = 0.001
BAND_RATIO = 1.2

MIGRATION = """
    CREATE TABLE tallies (
        id INTEGER PRIMARY KEY, at_s REAL, kind TEXT, model TEXT, reason TEXT, label TEXT,
        band INTEGER, number INTEGER, seconds REAL, most REAL, prefill_s REAL,
        evaluated_tokens INTEGER, reused_tokens INTEGER
    );
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY, at_s REAL, kind TEXT, model TEXT, reason TEXT, seconds REAL
    );
    CREATE TABLE levels (
        id INTEGER PRIMARY KEY, at_s REAL, watched_s REAL, strained_s REAL, stage INTEGER,
        total_bytes INTEGER, room_bytes INTEGER, swap_used_bytes INTEGER, swap_in_bytes_per_s REAL,
        swap_out_bytes_per_s REAL, refault_bytes_per_s REAL, stall_share REAL
    );
    CREATE TABLE summed (source TEXT PRIMARY KEY, last_id INTEGER, cut_at_s REAL);
    INSERT INTO summed VALUES
        ('events', 0, (SELECT iif(id > 1, at_s, NULL) FROM events ORDER BY id LIMIT 1)),
        ('samples', 0, (SELECT iif(id > 1, at_s, NULL) FROM samples ORDER BY id LIMIT 1))
"""

_SLOT = "CAST(new.at_s / :slot_s AS INTEGER) * :slot_s"
_CHOSEN = "new.id > :after AND new.id <= :last AND new.at_s >= :since_s"
_WAIT_S = "json_extract(facts, '$.queued_s') + json_extract(facts, '$.load_s')"
_GAP_S = f"iif(new.at_s - old.at_s BETWEEN 0 AND {LONGEST_SAMPLE_GAP_S}, new.at_s - old.at_s, 0)"

# Each is (source, summary, query). Rows of one slot add up, so a slot may be summed in parts.
QUERIES = (
    (
        "events",
        "tallies",
        f"""SELECT {_SLOT}, kind, model, '', '', 0, count(*),
            total(json_extract(facts, '$.prefill_s') + json_extract(facts, '$.decode_s')), 0,
            total(json_extract(facts, '$.prefill_s')),
            sum(json_extract(facts, '$.evaluated_tokens')),
            sum(json_extract(facts, '$.reused_tokens'))
        FROM events new WHERE {_CHOSEN} AND kind = 'finished' GROUP BY 1, 3""",
    ),
    (
        "events",
        "tallies",
        f"""SELECT {_SLOT}, kind, model, reason, json_extract(facts, '$.route'),
            json_extract(facts, '$.degraded'), count(*), 0, 0, 0, 0, 0
        FROM events new WHERE {_CHOSEN} AND kind IN ('routed', 'warn', 'bypassed')
        GROUP BY 1, 2, 3, 4, 5, 6""",
    ),
    (
        "events",
        "tallies",
        f"""SELECT slot, 'free', '', '', '', 0, count(*), 0, 0, 0, 0, 0 FROM (
            SELECT min({_SLOT}) AS slot FROM events new WHERE {_CHOSEN} AND kind = 'routed'
            GROUP BY +job HAVING min(json_extract(facts, '$.route') = 'generator')
            AND NOT EXISTS (
                SELECT 1 FROM events WHERE job = new.job AND id > :last AND kind = 'routed'
            )
        ) GROUP BY 1""",
    ),
    (
        "events",
        "tallies",
        f"""SELECT {_SLOT}, kind, '', reason, json_extract(facts, '$.priority'), band({_WAIT_S}),
            count(*), total({_WAIT_S}), max({_WAIT_S}), 0, 0, 0
        FROM events new WHERE {_CHOSEN} AND kind = 'ended' GROUP BY 1, 4, 5, 6""",
    ),
    (
        "events",
        "changes",
        f"""SELECT at_s, kind, model, reason, json_extract(facts, '$.seconds') FROM events new
        WHERE {_CHOSEN} AND (
            kind IN ('load', 'loaded', 'unload', 'unloaded', 'lost', 'handed_over')
            OR kind IN ('adopted', 'bypassed') AND json_extract(facts, '$.ours')
        ) ORDER BY id""",
    ),
    (
        "samples",
        "tallies",
        f"""SELECT {_SLOT}, 'held', key, '', '', 0, count(*), 0,
            max(json_extract(value, '$.mapped_bytes') + json_extract(value, '$.anonymous_bytes')),
            0, 0, 0
        FROM samples new, json_each(footprints) WHERE {_CHOSEN} GROUP BY 1, 3""",
    ),
    (
        "samples",
        "levels",
        f"""SELECT {_SLOT}, total({_GAP_S}), total(iif(old.stage, {_GAP_S}, 0)), max(new.stage),
            max(new.total_bytes), min(new.room_bytes), max(new.swap_used_bytes),
            max(new.swap_in_bytes_per_s), max(new.swap_out_bytes_per_s),
            max(new.refault_bytes_per_s), max(new.stall_share)
        FROM samples new LEFT JOIN samples old ON old.id = new.id - 1 WHERE {_CHOSEN} GROUP BY 1""",
    ),
)


def band(wait_s: float) -> int:
    """Waits are counted in bands, since percentiles of slots cannot be added."""
    return round(math.log(max(wait_s / SHORTEST_WAIT_S, 1), BAND_RATIO))


def band_s(number: int) -> float:
    return SHORTEST_WAIT_S * BAND_RATIO**number


def prepare(connection: sqlite3.Connection) -> None:
    connection.create_function("band", 1, band, deterministic=True)


def sum_up(connection: sqlite3.Connection, now_s: float, most_rows: Mapping[str, int]) -> None:
    """Sums the slots that are over, and whatever is about to be dropped for `most_rows`."""
    for source, after in connection.execute("SELECT source, last_id FROM summed").fetchall():
        [last] = connection.execute(
            f"SELECT max(coalesce(max(id), 0), (SELECT coalesce(max(id), 0) FROM {source}) - ?) "
            f"FROM {source} WHERE id BETWEEN ? AND ? AND at_s < ?",
            [most_rows[source], after + 1, after + ROWS_AT_A_TIME, now_s // SLOT_S * SLOT_S],
        ).fetchone()
        if last <= after:
            continue
        chosen = {"after": after, "last": last, "since_s": 0, "slot_s": SLOT_S}
        for table, query in ((table, query) for of, table, query in QUERIES if of == source):
            connection.execute(f"INSERT INTO {table} SELECT NULL, * FROM ({query})", chosen)
        connection.execute("UPDATE summed SET last_id = ? WHERE source = ?", [last, source])
