"""`hotseat judge --file`: a file's rows as one batch of lasting jobs."""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from pydantic import ValidationError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from scheduler.aliases import Json
from scheduler.cli.common import Exit, given, print_json
from scheduler.cli.jobs import JOBS, each_job
from scheduler.cli.progress import waiting
from scheduler.client import Client
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.reports.answers import describe, printable
from scheduler.retrying import retry_blocking
from scheduler.rows import Row, read_rows
from scheduler.units import MIB
from scheduler.validation import problems

MOST_PER_POST = 500
MOST_BYTES_PER_POST = 2 * MIB
POLL_S = 0.2
ENGINE_POLL_S = 1


def judge_file(
    client: Client,
    path: Path,
    state_column: str,
    columns: list[str],
    question: Json | None,
    finish: Callable[[Json], Json],
    fresh: bool,
    as_json: bool,
) -> Exit:
    rows = read_rows(path, state_column, columns)
    requests = [finish(_request(row, state_column, question)) for row in rows]
    _check(rows, requests)
    batch = _batch_name(client, requests)
    # Answers are kept from an earlier run, and rows that got none are tried again.
    for state in [None] if fresh else ["failed", "cancelled"]:
        client.request("DELETE", JOBS, **given(batch=batch, state=state))
    for offset, part in _posts(requests):
        client.request("POST", JOBS, {"batch": batch, "offset": offset, "requests": part})
    try:
        _await(client, batch, len(rows))
    except (KeyboardInterrupt, HotseatError):
        print(f"Batch {batch} is stored. Run the same command to resume.", file=sys.stderr)
        raise
    jobs = {job["position"]: job for job in each_job(client, batch=batch)}
    for position, row in enumerate(rows):
        _print_row(row, jobs.get(position, {"state": "deleted"}), as_json)
    if lacking := len(rows) - sum(job["state"] == "done" for job in jobs.values()):
        print(f"hotseat: {lacking} of {len(rows)} rows have no answer.", file=sys.stderr)
    return Exit.UNANSWERED if lacking else Exit.YES


def _request(row: Row, state_column: str, question: Json | None) -> Json:
    values, state = row.values, row.content(state_column)
    if question:
        return {"state": state, "questions": {"answer": question}}
    if "questions" in values:
        keys = ("model", "questions", "hotseat")
        return {"state": state, **{key: values[key] for key in keys if key in values}}
    if own := values.get("question") or values.get("instructions"):
        own = own if isinstance(own, dict) else {"type": "noul", "instructions": own}
        return {"state": state, "questions": {"answer": own}}
    raise invalid(f"Line {row.line} has no question. Give one, or add a `question` column.")


def _check(rows: list[Row], requests: list[Json]) -> None:
    """A bad row is named by its line before anything is stored."""
    from scheduler.daemon.judgments.request import JudgmentRequest

    for row, request in zip(rows, requests, strict=True):
        try:
            JudgmentRequest.model_validate_json(json.dumps(request))
        except ValidationError as error:
            raise invalid(f"Line {row.line}: {problems(error)[0]}.") from None


def _batch_name(client: Client, requests: list[Json]) -> str:
    """The same rows, put to the same weights in the same way, make the same batch."""
    digest, bases = hashlib.sha256(), {}
    with waiting(client):
        for request in requests:
            model, options = request.get("model", "auto"), request.get("hotseat") or {}
            if (way := (model, options.get("format"), options.get("lesson"))) not in bases:
                bases[way] = _basis(client, model, options)
            digest.update(json.dumps([bases[way], request]).encode())
    return f"file-{digest.hexdigest()[:16]}"


def _basis(client: Client, model: str, options: Json) -> str:
    """Waits for an engine that is away, as the jobs would."""
    tell_once = cache(lambda message: print(f"hotseat: waiting. {message}", file=sys.stderr))

    def is_away(error: HotseatError) -> bool:
        if error.fault is Fault.ENGINE_AWAY:
            tell_once(printable(error.message))
        return error.fault is Fault.ENGINE_AWAY

    return retry_blocking(lambda: client.basis(model, options), is_away, ENGINE_POLL_S)


def _posts(requests: list[Json]) -> Iterator[tuple[int, list[Json]]]:
    start = size_bytes = 0
    for index, request in enumerate(requests):
        own_bytes = len(json.dumps(request))
        if index > start and (
            index - start == MOST_PER_POST or size_bytes + own_bytes > MOST_BYTES_PER_POST
        ):
            yield start, requests[start:index]
            start, size_bytes = index, 0
        size_bytes += own_bytes
    yield start, requests[start:]


def _await(client: Client, batch: str, total: int) -> None:
    console, told = Console(stderr=True), set()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, auto_refresh=False) as progress:
        bar = progress.add_task("Judging", total=total)
        while True:
            left = client.request("GET", JOBS, batch=batch, limit=0)["counts"]["waiting"]
            progress.update(bar, completed=total - left, refresh=True)
            if not left:
                return
            for row in client.status()["lasting_jobs"]:
                if (cause := row["delayed_by"]) and (row["model"], cause["error_type"]) not in told:
                    told.add((row["model"], cause["error_type"]))
                    note = f"Jobs for {row['model']} wait: {printable(cause['message'])}"
                    console.print(note, markup=False, highlight=False)
            time.sleep(min(2, POLL_S * (1 + left / 50)))


def _print_row(row: Row, job: Json, as_json: bool) -> None:
    error = None
    if "result" not in job:
        error = job.get("error") or {"error_type": Fault.CANCELLED, "message": job["state"]}
    row_id = row.values.get("id")
    if as_json:
        print_json(given(line=row.line, id=row_id, result=job.get("result"), error=error))
        return
    name = f"line {row.line}" if row_id in (None, "") else printable(str(row_id))
    for line in [f"error: {printable(error['message'])}"] if error else describe(job["result"]):
        print(f"{name}\t{line}")
