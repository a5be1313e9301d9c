"""Lasting jobs: judgments that outlive a connection and a restart."""

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import daemon_of, dump, read_json, reply
from scheduler.core.policy import AUTO_NAMES
from scheduler.core.tasks import Priority
from scheduler.daemon.jobs import new_job_id
from scheduler.daemon.judgments.basis import WayOfAsking, basis_of
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.jobtypes import JobState, Selection, Submission
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.validation import Strict

PATH = "/hotseat/jobs"
MOST_PER_POST = 10_000
MOST_PER_PAGE = 1000


class Batch(Strict):
    requests: list[JudgmentRequest] = Field(min_length=1, max_length=MOST_PER_POST, fail_fast=True)
    batch: str = Field(default_factory=new_job_id, min_length=1, max_length=200)
    offset: int = Field(0, ge=0, lt=1 << 40)


class Query(Strict):
    batch: str | None = None
    state: JobState | None = None
    after: int = Field(0, ge=0, lt=1 << 62)
    limit: int = Field(100, ge=0, le=MOST_PER_PAGE)


async def submit(request: Request) -> Response:
    body, _ = await read_json(request)
    if not (isinstance(body, dict) and "requests" in body):
        body = {"requests": [body]}
    batch, daemon = Batch.model_validate(body), daemon_of(request)
    usual, submissions = request.state.priority or Priority.BACKGROUND, []
    pairs = zip(batch.requests, body["requests"], strict=True)
    for position, (judgment, raw) in enumerate(pairs, start=batch.offset):
        first, options = await daemon.rules.first_model(judgment), judgment.hotseat
        daemon.rules.checked_thresholds(judgment, first)
        # The next daemon may have another generator.
        model = judgment.model if judgment.model in AUTO_NAMES else first.name
        priority = options.priority or usual
        submissions.append(Submission(position, priority, dump(raw), model, options.deadline_s))
    job_ids = await daemon.lasting.add(batch.batch, submissions)
    return reply({"batch": batch.batch, "jobs": job_ids}, 202)


async def list_jobs(request: Request) -> Response:
    query, store = Query.model_validate(dict(request.query_params)), daemon_of(request).job_store
    selection = Selection(batch=query.batch, state=query.state)
    # Counted first, so that a job which the counts call ended is never listed as waiting.
    counts = await store.counts(Selection(batch=query.batch))
    return reply({"jobs": await store.page(selection, query.after, query.limit), "counts": counts})


async def get_job(request: Request) -> Response:
    return reply(await _one(request))


async def cancel(request: Request) -> Response:
    store = daemon_of(request).job_store
    return reply({"cancelled": await store.cancel(await _selection(request))})


async def retry(request: Request) -> Response:
    retried, without_input = await daemon_of(request).lasting.retry(await _selection(request))
    if without_input and not retried:
        raise invalid(
            f"No job can be run again: {without_input} failed under an earlier hotseat, which "
            "erased a failed job's input. Post the requests again."
        )
    return reply({"retried": retried, "without_input": without_input})


async def delete(request: Request) -> Response:
    return reply({"deleted": await daemon_of(request).job_store.delete(await _selection(request))})


async def get_basis(request: Request) -> Response:
    body, _ = await read_json(request)
    way, daemon = WayOfAsking.model_validate(body), daemon_of(request)
    return reply({"basis": await basis_of(way, daemon.judgments, daemon.lessons)})


async def _one(request: Request) -> Json:
    job_id = request.path_params["id"]
    if jobs := await daemon_of(request).job_store.page(Selection(job_id), 0, 1):
        return jobs[0]
    raise HotseatError(Fault.NOT_FOUND, f"There is no lasting job {job_id!r}.")


async def _selection(request: Request) -> Selection:
    if "id" in request.path_params:
        return Selection((await _one(request))["id"])
    query = Query.model_validate(dict(request.query_params))
    if query.batch is None and query.state is None:
        raise invalid("Say which jobs, with ?batch= or ?state=.")
    return Selection(batch=query.batch, state=query.state)


ROUTES = [
    Route(PATH, submit, methods=["POST"]),
    Route(PATH, list_jobs, methods=["GET"]),
    Route(PATH, delete, methods=["DELETE"]),
    Route(f"{PATH}/cancel", cancel, methods=["POST"]),
    Route(f"{PATH}/retry", retry, methods=["POST"]),
    Route(f"{PATH}/basis", get_basis, methods=["POST"]),
    Route(PATH + "/{id}", get_job, methods=["GET"]),
    Route(PATH + "/{id}", delete, methods=["DELETE"]),
    Route(PATH + "/{id}/cancel", cancel, methods=["POST"]),
    Route(PATH + "/{id}/retry", retry, methods=["POST"]),
]
