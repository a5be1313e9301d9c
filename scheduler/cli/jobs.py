"""`hotseat jobs`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import quote

from cyclopts import App, Parameter

from scheduler.aliases import Json
from scheduler.cli.common import AsJson, Config, connect, given, show
from scheduler.errors import invalid
from scheduler.reports.answers import printable

if TYPE_CHECKING:
    from scheduler.client import Client

JOBS = "/hotseat/jobs"
PAGE = 1000

jobs = App(name="jobs", help="List, retry, cancel or delete lasting jobs.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class JobFilter:
    batch: Annotated[str | None, Parameter(help="Only the jobs of this batch.")] = None
    state: Annotated[
        Literal["waiting", "done", "failed", "cancelled"] | None,
        Parameter(help="Only the jobs in this state."),
    ] = None
    config: Config = None
    as_json: AsJson = False


OneJob = Annotated[str | None, Parameter(help="A job's id, in place of --batch and --state.")]
ANY = JobFilter()


@jobs.command(name="list")
def list_jobs(*, chosen: JobFilter = ANY) -> None:
    """Print a line for each job: its id, batch, position, state and any error."""
    for job in each_job(connect(chosen.config), batch=chosen.batch, state=chosen.state):
        cells = [job[key] for key in ("id", "batch", "position", "state")]
        cells += [job["error"]["message"]] if "error" in job else []
        show(job, chosen.as_json, "\t".join(printable(str(cell)) for cell in cells))


@jobs.command
def retry(job: OneJob = None, /, *, chosen: JobFilter = ANY) -> None:
    """Run failed jobs again. Their deadlines start afresh."""
    reply = _change("POST", "/retry", job, chosen)
    text = f"Jobs that will run again: {reply['retried']}."
    if lacking := reply["without_input"]:
        text += f" Another {lacking} cannot: an earlier hotseat erased their input."
    show(reply, chosen.as_json, text)


@jobs.command
def cancel(job: OneJob = None, /, *, chosen: JobFilter = ANY) -> None:
    """Cancel jobs that have not ended, and erase their input."""
    reply = _change("POST", "/cancel", job, chosen)
    show(reply, chosen.as_json, f"Jobs cancelled: {reply['cancelled']}.")


@jobs.command
def delete(job: OneJob = None, /, *, chosen: JobFilter = ANY) -> None:
    """Delete jobs, with their input and results."""
    reply = _change("DELETE", "", job, chosen)
    show(reply, chosen.as_json, f"Jobs deleted: {reply['deleted']}.")


def each_job(client: "Client", **selection: str | None) -> Iterator[Json]:
    query = given(limit=PAGE, **selection)
    while page := client.request("GET", JOBS, **query)["jobs"]:
        yield from page
        query["after"] = page[-1]["seq"]


def _change(method: str, action: str, job: str | None, chosen: JobFilter) -> Json:
    query = given(batch=chosen.batch, state=chosen.state)
    if bool(job) == bool(query):
        raise invalid("Say which jobs: give one job's id, or else --batch or --state.")
    path = f"{JOBS}/{quote(job, safe='')}" if job else JOBS
    return connect(chosen.config).request(method, path + action, **query)
