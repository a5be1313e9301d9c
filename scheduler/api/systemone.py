"""Judgments, in the System One format."""

from base64 import b64encode
from collections import Counter
from contextlib import suppress
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import (
    daemon_of,
    forget_body,
    holding_of,
    parse_json,
    read_body,
    reply,
    while_connected,
)
from scheduler.api.relay import sending
from scheduler.api.replies import account
from scheduler.api.requests import with_urls_priority
from scheduler.core.actions import Reason
from scheduler.core.policy import AUTO_NAMES
from scheduler.daemon.holdings import Part, size_of
from scheduler.daemon.jobs import Job, JobKind, new_job_id
from scheduler.daemon.judgments.answering import Verdict, Verdicts
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.engines.protocol import JUDGMENTS_PATH
from scheduler.errors import HotseatError
from scheduler.judging.questions import ChoiceQuestion, YesNoQuestion

REQUEST_ID = "x-typesafe-request-id"
ROUTINE = (Reason.CLEAR, Reason.JUDGE_NO_BETTER)


async def post_judgment(request: Request) -> Response:
    holding = holding_of(request)
    body = parse_json(await read_body(request, sending.most_bytes(request)))
    holding.reserve(Part.PARSED, size_of(body))
    if name := await _decision_model(request, body):
        del body
        return await _relay(request, name)
    size_bytes = len(await read_body(request))  # which has the smaller limit
    judgment, judgments = JudgmentRequest.model_validate(body), daemon_of(request).judgments
    del body
    forget_body(request)
    if (options := with_urls_priority(request, judgment.hotseat)) is not judgment.hotseat:
        judgment = judgment.model_copy(update={"hotseat": options})
    answering = judgments.answer(judgment, size_bytes, JobKind.LIVE, new_job_id(), holding)
    job, verdicts = await while_connected(request, answering)
    return reply(make_reply(judgment, job, verdicts), headers={REQUEST_ID: job.id})


async def _decision_model(request: Request, body: Any) -> str | None:
    """The name of the model, if its engine answers this route for it."""
    daemon, name = daemon_of(request), isinstance(body, dict) and body.get("model")
    if not (daemon.engines.ollama and isinstance(name, str)) or name in AUTO_NAMES:
        return None
    with suppress(HotseatError):  # the judgment will meet it again, and knows when to wait
        if (record := await daemon.catalog.find(name)).driver.traits.is_shared:
            if record.facts is None:
                await daemon.catalog.prepare(record)
            return name if record.driver.answers_judgments else None
    return None


async def _relay(request: Request, name: str) -> Response:
    """Each answer says where it came from, as hotseat's own do."""
    response = await sending.relay(request, await sending.read_request(request), name)
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        body = from_json(bytes(response.body))
        origin = {key: body["hotseat"][key] for key in ("route", "reason", "degraded")}
        for answer in body["answers"].values():
            answer["hotseat"] = {"model": name, "close_call": False} | origin
        return reply(body, headers={REQUEST_ID: body["hotseat"]["job"]})
    return response


def make_reply(request: JudgmentRequest, job: Job, verdicts: Verdicts) -> Json:
    given = list(verdicts.values())
    routes = {verdict.route.role for verdict in given}
    # The reply as a whole gives the reason that most needs attention.
    notable = max(given, key=lambda one: (one.degraded, one.route.why.reason not in ROUTINE))
    summary: Json = {
        "route": routes.pop() if len(routes) == 1 else "mixed",
        "reason": notable.route.why.reason,
        "degraded": notable.degraded,
    }
    if request.hotseat.partial:
        summary["unanswered"] = [name for name in request.questions if name not in verdicts]
    return {
        "model": Counter(verdict.model.name for verdict in given).most_common(1)[0][0],
        "answers": {name: _answer(verdict) for name, verdict in verdicts.items()},
        "usage": {"input_tokens": job.usage.prompt_tokens, "output_tokens": len(verdicts)},
        "hotseat": account(job) | summary,
    }


def _answer(verdict: Verdict) -> Json:
    answer, question = verdict.answer, verdict.answer.question
    names = [name for name, _ in question.options()]
    fields: Json = {"type": question.type}
    if isinstance(question, YesNoQuestion):
        fields["noul"] = answer.probabilities[0]
    else:
        if isinstance(question, ChoiceQuestion):
            fields["choice"] = names[answer.likeliest]
        else:
            fields |= {"score": answer.score, "legend": dict(question.options())}
        fields["confidence"] = answer.confidence
        fields["probabilities"] = dict(zip(names, answer.probabilities, strict=True))
    if verdict.threshold is not None:
        fields["passed"] = verdict.passes
    fields["hotseat"] = {
        "model": verdict.model.name,
        "route": verdict.route.role,
        "reason": verdict.route.why.reason,
        "degraded": verdict.degraded,
        "close_call": verdict.close_call,
        "label_mass": answer.label_mass,
        "format": verdict.model.format_name,
    }
    if verdict.route.is_second_best and verdict.route.why.numbers:
        fields["hotseat"]["numbers"] = verdict.route.why.numbers
    if lesson := verdict.asked.decision.lesson:
        fields["hotseat"]["lesson"] = {"name": lesson.name, "used": True}
        if answer.head:
            fields["hotseat"]["lesson"]["head_layer"] = answer.head.layer
    elif unused := verdict.asked.decision.unused_lesson:
        fields["hotseat"]["lesson"] = {"name": unused[0], "used": False, "reason": unused[1]}
    if hidden := answer.hidden:
        states = {layer: b64encode(state).decode() for layer, state in hidden.states.items()}
        fields["hotseat"]["hidden"] = {"layers": hidden.layers, "states": states}
    if bounds := answer.upper_bounds():
        fields["hotseat"]["missing_labels"] = {
            names[option]: most for option, most in bounds.items()
        }
    return fields


ROUTES = [Route(JUDGMENTS_PATH, post_judgment, methods=["POST"])]
