"""The faults. Each returns once it has gone, and says whether it found something to strike."""

import sqlite3
from collections.abc import Callable
from random import Random

import psutil

from benchmarks.soak.faults import callers, models, processes, storage
from benchmarks.soak.rig import Rig

Strike = Callable[[Rig, Random], bool]

# The faults of one group come one at a time, and those of different groups overlap.
GROUPS: tuple[tuple[Strike, ...], ...] = (
    (
        processes.kill_worker,
        processes.kill_loading_worker,
        processes.freeze_worker,
        processes.restart_ollama,
        processes.store_for_absent_ollama,
        processes.clock_back,
        processes.clock_forward,
        processes.kill_daemon,
        processes.drain_with_stalled_reader,
    ),
    (
        models.replace_model,
        models.enlarge_model,
        models.hide_model,
        models.chmod_model,
        models.read_files,
        models.swell_models,
        models.strain_memory,
    ),
    (
        storage.fill_disk,
        storage.delete_on_full_disk,
        storage.damage_snapshot,
        storage.lock_database,
        storage.damage_history,
        storage.damage_jobs,
    ),
    (
        callers.disconnect,
        callers.stall_reader,
        callers.send_chain_of_refs,
        callers.send_control_tokens,
        callers.send_close_call_too_long_for_judge,
        callers.send_short_chats_then_deadline,
        callers.send_many_choices,
        callers.send_long_chats,
        callers.leave_uploads_unfinished,
    ),
)
KINDS = [strike for group in GROUPS for strike in group]
# These come only in the first half. A restart would hide a leak in the second, and so would the
# memory that an allocator keeps after a flood.
EARLY = (
    processes.kill_daemon,
    processes.drain_with_stalled_reader,
    callers.send_many_choices,
    callers.send_long_chats,
    callers.leave_uploads_unfinished,
)
# A victim can end, and a file be busy or damaged already, just as the fault strikes.
MISSED = (
    psutil.NoSuchProcess,
    sqlite3.DatabaseError,
    ConnectionError,
    TimeoutError,
    FileNotFoundError,
)
