"""The format of jobs.db."""

FILE_NAME = "jobs.db"
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, batch TEXT NOT NULL,
        position INTEGER NOT NULL, digest TEXT NOT NULL, rank INTEGER NOT NULL, state TEXT NOT NULL,
        submitted_at_s REAL NOT NULL, ended_at_s REAL, UNIQUE (batch, position)
    );
    CREATE INDEX waiting_jobs ON jobs (rank, seq) WHERE state = 'waiting';
    CREATE INDEX jobs_by_state ON jobs (batch, state);
    -- A job's request while it waits, and then its outcome.
    CREATE TABLE texts (
        seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, padding BLOB, text BLOB NOT NULL
    )
    """,
    """
    ALTER TABLE jobs ADD model TEXT NOT NULL DEFAULT 'auto';
    ALTER TABLE jobs ADD deadline_at_s REAL;
    UPDATE jobs SET
        model = coalesce(json_extract(CAST(text AS TEXT), '$.model'), model),
        deadline_at_s = submitted_at_s + json_extract(CAST(text AS TEXT), '$.hotseat.deadline_s')
    FROM texts WHERE texts.seq = jobs.seq AND state = 'waiting' AND json_valid(CAST(text AS TEXT));
    DROP INDEX waiting_jobs;
    CREATE INDEX jobs_in_line ON jobs (model, rank, deadline_at_s) WHERE state = 'waiting';
    CREATE INDEX jobs_by_age ON jobs (model, rank, submitted_at_s) WHERE state = 'waiting';
    -- A failed job's outcome. Its request then stays in `texts`, so that it can be run again.
    CREATE TABLE errors (
        seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, padding BLOB, text BLOB NOT NULL
    );
    -- Kept by triggers, as counting a million jobs for each status would take too long.
    CREATE TABLE backlogs (
        model TEXT, rank INTEGER, waiting INTEGER, PRIMARY KEY (model, rank)
    ) WITHOUT ROWID;
    INSERT INTO backlogs
        SELECT model, rank, count(*) FROM jobs WHERE state = 'waiting' GROUP BY model, rank;
    CREATE TRIGGER job_added AFTER INSERT ON jobs WHEN new.state = 'waiting' BEGIN
        INSERT INTO backlogs VALUES (new.model, new.rank, 1)
        ON CONFLICT (model, rank) DO UPDATE SET waiting = waiting + 1;
    END;
    CREATE TRIGGER job_changed AFTER UPDATE OF state ON jobs BEGIN
        INSERT INTO backlogs
        VALUES (new.model, new.rank, (new.state = 'waiting') - (old.state = 'waiting'))
        ON CONFLICT (model, rank) DO UPDATE SET waiting = waiting + excluded.waiting;
    END;
    CREATE TRIGGER job_deleted AFTER DELETE ON jobs WHEN old.state = 'waiting' BEGIN
        UPDATE backlogs SET waiting = waiting - 1 WHERE model = old.model AND rank = old.rank;
    END
    """,
)
# SQLite moves rows within its tree and does not wipe where they were, even with secure_delete.
# A page of padding pushes each text into overflow pages, which are wiped. They move only from the
# end of the file, as that is cut off.
PAGE_BYTES = 1024
# A write-ahead log would keep old pages, and so erased inputs, until its next checkpoint.
PRAGMAS = f"""
    PRAGMA page_size={PAGE_BYTES}; PRAGMA foreign_keys=ON;
    PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON;
    PRAGMA temp_store=MEMORY; PRAGMA cache_size=-1024;
"""
# Not among the pragmas: it writes, so a full disk would keep the file from being opened.
# The copy that VACUUM makes could fill memory, so it goes to a file that has no name.
MAKE_SHRINKING = """
    PRAGMA auto_vacuum=FULL; PRAGMA temp_store=FILE; VACUUM; PRAGMA temp_store=MEMORY;
"""
