"""The daemon's status on a terminal."""

from collections.abc import Iterator

from rich.console import Console, RenderableType, group
from rich.table import Table

from scheduler.aliases import Json
from scheduler.places import CHANGED_SETTINGS
from scheduler.reports.reasons import because
from scheduler.units import duration, size

MOST_ROWS = 20
PRESSURE = {
    "calm": "calm",
    "no_spare": "strained (no spare worker)",
    "no_idle_model": "strained (one model is kept)",
    "hold": "high (background work waits, and close calls stay with the generator)",
}


def plain_console() -> Console:
    """Names and messages are printed as they are, never read as markup."""
    return Console(markup=False, emoji=False, highlight=False)


def plain_table(*headers: str, right: range) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in right else "left", overflow="fold")
    return table


@group()
def status_view(status: Json) -> Iterator[RenderableType]:
    yield f"{activity(status)}. Loads since the start: {status['loads']}."
    yield from _memory(status["memory"])
    yield ""
    yield _models(status)
    yield from _notes(status)
    if status["queue"]:
        yield (
            f"\nWaiting jobs: {status['waiting_jobs']}. The oldest has waited "
            f"{status['oldest_wait_s']:.1f} s."
        )
        yield _queue(status["queue"][:MOST_ROWS])
    if status["lasting_jobs"]:
        yield f"\nLasting jobs that wait: {sum(row['waiting'] for row in status['lasting_jobs'])}."
        yield _lasting_jobs(status["lasting_jobs"])


def activity(status: Json) -> str:
    for name, model in status["models"].items():
        if download := model.get("download"):
            done, total = size(download["done_bytes"]), size(download["total_bytes"])
            return f"Downloading {name}: {done} of {total}"
        if model["state"] in ("loading", "unloading"):
            return f"{model['state'].capitalize()} {name}"
    if running := status["running"] or next(iter(status["running_beside"]), None):
        return (
            f"Running job {running['job']} on {running['model']}: {running['prompt_tokens']} "
            f"tokens read, {running['output_tokens']} written"
        )
    return "Waiting" if status["queue"] or status["lasting_jobs"] else "Idle"


def _memory(memory: Json) -> Iterator[str]:
    if memory["sensor_error"]:
        yield f"The memory sensor fails, so one model is kept at a time: {memory['sensor_error']}"
        return
    yield (
        f"Memory: room for {size(memory['room_bytes'])} of {size(memory['total_bytes'])}, reserve "
        f"{size(memory['reserve_bytes'])}. Pressure: {PRESSURE[memory['pressure']]}."
    )
    yield (
        f"Swap: {size(memory['swap_used_bytes'])} used, "
        f"{size(memory['swap_in_bytes_per_s'])}/s in, "
        f"{size(memory['swap_out_bytes_per_s'])}/s out."
    )


def _models(status: Json) -> Table:
    headers = ("Model", "State", "Needs", "Mapped", "Anonymous", "Load", "Prefill", "Decode")
    table = plain_table(*headers, right=range(2, 8))
    for name, model in status["models"].items():
        costs, held = model["costs"] or {}, model["footprint"] or {}
        sizes = (model["needed_bytes"], held.get("mapped_bytes"), held.get("anonymous_bytes"))
        rates = (costs.get("prefill_tokens_per_s"), costs.get("decode_tokens_per_s"))
        table.add_row(
            name,
            model["state"],
            *(size(value) if value else "-" for value in sizes),
            f"{costs['load_s']:.2f} s" if costs.get("load_s") else "-",
            *(f"{rate:.0f}/s" if rate else "-" for rate in rates),
        )
    return table


def _notes(status: Json) -> Iterator[str]:
    models = status["models"]
    if status["settings_changed"]:
        yield CHANGED_SETTINGS
    for source in {model["footprint"]["source"] for model in models.values() if model["footprint"]}:
        yield f"Rates are in tokens. Footprints are from {source}."
    for name, model in models.items():
        yield from filter(None, (model["error"], model.get("warning")))
        if model["last_runaway"]:
            yield f"{name} was last recycled because {because(model['last_runaway'])}."
        if model.get("snapshots", "").startswith("off:"):
            yield f"Snapshots of {name} are {model['snapshots']}."
    if ollama := status["ollama"]:
        yield from filter(None, [ollama["error"], *bypass_notes(ollama)])
    for name in status["stale_lessons"]:
        yield f"The lesson {name} is stale: its weights or prompt have changed. Teach it again."
    if audits := status["audits"]:
        yield " ".join(_audits(audits))
    if status["jobs_error"]:
        yield f"Lasting jobs are held up. {status['jobs_error']}"
    if status["history_error"]:
        yield f"History cannot be written: {status['history_error']}."


def _audits(audits: Json) -> Iterator[str]:
    yield f"Audits: {audits['audited']} done, {audits['waiting']} waiting."
    if audits["agreement"] is not None:
        yield f"The judge agreed with {audits['agreement']:.0%} of those free reads."
    if audits["drift"] is not None:
        yield f"Drift: {audits['drift'] * 100:+.0f} points in the latest."
    if audits["held_by"]:
        yield f"They are held up by {audits['held_by']}."


def bypass_notes(ollama: Json) -> Iterator[str]:
    for name, ago_s in ollama["bypasses"].items():
        held = ollama["strangers"].get(name)
        holds = f" It holds {size(held['mapped_bytes'] + held['anonymous_bytes'])}." if held else ""
        yield (
            f"Bypass: another program loaded {name} in Ollama, {ago_s / 60:.0f} min ago, without "
            f"going through hotseat.{holds}"
        )


def _lasting_jobs(rows: list[Json]) -> Table:
    table = plain_table("Model", "Priority", "Jobs", "Oldest", "Delayed by", right=range(2, 4))
    for row in rows:
        cause = row["delayed_by"]["message"] if row["delayed_by"] else "-"
        oldest = duration(row["oldest_wait_s"])
        table.add_row(row["model"], row["priority"], str(row["waiting"]), oldest, cause)
    return table


def _starts_in(start_s: float) -> str:
    return "under 0.1 s" if start_s < 0.1 else f"{start_s:.1f} s"


def _queue(rows: list[Json]) -> Table:
    headers = ("#", "Job", "Model", "Priority", "Waited", "Starts in", "Because")
    table = plain_table(*headers, right=range(4, 6))
    for row in rows:
        times = f"{row['waited_s']:.1f} s", _starts_in(row["expected_start_s"])
        reason = because(row["waiting_for"], with_numbers=False)
        table.add_row(str(row["place"]), row["job"], row["model"], row["priority"], *times, reason)
    return table
