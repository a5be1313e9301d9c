"""Judgments, in the System One format."""

from base64 import b64encode
from collections import Counter

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import desk_of, read_json, reply, while_connected
from scheduler.api.replies import account
from scheduler.core.actions import Reason
from scheduler.daemon.daemon import Daemon
from scheduler.daemon.judgments.answering import Verdict, judge
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.judging.questions import ChoiceQuestion, YesNoQuestion

REQUEST_ID = "x-typesafe-request-id"
ROUTINE = (Reason.CLEAR, Reason.JUDGE_NO_BETTER)
UNKNOWN_DATE = "1970-01-01"  # the format requires one, and a GGUF file has none


async def post_judgment(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    judgment, daemon = JudgmentRequest.model_validate(body), request.app.state.daemon
    result = await while_connected(request, answer(daemon, judgment, size_bytes))
    return reply(result, headers={REQUEST_ID: result["hotseat"]["job"]})


async def answer(
    daemon: Daemon, request: JudgmentRequest, size_bytes: int, job_id: str | None = None
) -> Json:
    desk, questions = daemon.desk, len(request.questions)
    with desk.job(
        request.hotseat, questions=questions, size_bytes=size_bytes, job_id=job_id
    ) as job:
        verdicts = await judge(desk, job, request)
    daemon.auditor.offer(request, size_bytes, verdicts)
    given = list(verdicts.values())
    routes = {verdict.route for verdict in given}
    # The reply as a whole gives the reason that most needs attention.
    notable = max(given, key=lambda one: (one.degraded, one.why.reason not in ROUTINE))
    summary: Json = {
        "route": routes.pop() if len(routes) == 1 else "mixed",
        "reason": notable.why.reason,
        "degraded": notable.degraded,
    }
    if request.hotseat.partial:
        summary["unanswered"] = [name for name in request.questions if name not in verdicts]
    return {
        "model": Counter(verdict.model for verdict in given).most_common(1)[0][0],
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
    if verdict.passed is not None:
        fields["passed"] = verdict.passed
    fields["hotseat"] = {
        "model": verdict.model,
        "route": verdict.route,
        "reason": verdict.why.reason,
        "degraded": verdict.degraded,
        "close_call": verdict.close_call,
        "label_mass": answer.label_mass,
        "format": verdict.reader.format_name,
    }
    if taught := verdict.terms.taught:
        fields["hotseat"]["lesson"] = {"name": taught.name, "used": True}
        if answer.head:
            fields["hotseat"]["lesson"]["head_layer"] = answer.head.layer
    elif unused := verdict.terms.unused_lesson:
        fields["hotseat"]["lesson"] = {"name": unused[0], "used": False, "reason": unused[1]}
    if hidden := answer.hidden:
        states = {layer: b64encode(state).decode() for layer, state in hidden.states.items()}
        fields["hotseat"]["hidden"] = {"layers": hidden.layers, "states": states}
    if bounds := answer.upper_bounds():
        fields["hotseat"]["missing_labels"] = {
            names[option]: most for option, most in bounds.items()
        }
    return fields


async def get_models(request: Request) -> Response:
    """One reply serves both kinds of client: System One's read `models`, and OpenAI's `data`."""
    settings = desk_of(request).settings
    roles = {settings.judge: "The judge", settings.generator: "The generator"}
    described = {name: roles.get(name, "A model") for name in settings.models}
    if settings.generator or settings.judge:
        described["auto"] = "Reads the generator, and sends close calls to the judge"
    return reply(
        {
            "models": [
                {"name": name, "description": text, "release_date": UNKNOWN_DATE}
                for name, text in described.items()
            ],
            "object": "list",
            "data": [
                {"id": name, "object": "model", "created": 0, "owned_by": "hotseat"}
                for name in described
            ],
        }
    )


ROUTES = [
    Route("/v1/systemone", post_judgment, methods=["POST"]),
    Route("/v1/models", get_models),
]
