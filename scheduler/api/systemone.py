"""Judgments, in the System One format."""

from base64 import b64encode
from collections import Counter

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import daemon_of, read_json, reply, while_connected
from scheduler.api.replies import account
from scheduler.core.actions import Reason
from scheduler.daemon.jobs import Job, JobKind, new_job_id
from scheduler.daemon.judgments.answering import Verdict, Verdicts
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.judging.questions import ChoiceQuestion, YesNoQuestion

REQUEST_ID = "x-typesafe-request-id"
ROUTINE = (Reason.CLEAR, Reason.JUDGE_NO_BETTER)
UNKNOWN_DATE = "1970-01-01"  # the format requires one, and a GGUF file has none


async def post_judgment(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    judgment, judgments = JudgmentRequest.model_validate(body), daemon_of(request).judgments
    answering = judgments.answer(judgment, size_bytes, JobKind.LIVE, new_job_id())
    job, verdicts = await while_connected(request, answering)
    return reply(make_reply(judgment, job, verdicts), headers={REQUEST_ID: job.id})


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


async def get_models(request: Request) -> Response:
    """One reply serves both kinds of client: System One's read `models`, and OpenAI's `data`."""
    settings = daemon_of(request).settings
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
