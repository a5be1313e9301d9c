"""Ollama's routes about models. None of them queues."""

from datetime import UTC, datetime

from pydantic import AliasChoices, Field
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import desk_of, read_json, reply
from scheduler.api.ollama.request import OpenFields
from scheduler.core.events import ModelKind
from scheduler.daemon.intake import Desk
from scheduler.settings import ollama_name

SPOKEN_VERSION = "0.12.11"  # of Ollama's API, where there is no Ollama to ask
DETAILS = {"format": "gguf"}
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
LATEST_EXPIRY_S = 2**33


class ShowRequest(OpenFields):
    model: str = Field(min_length=1, validation_alias=AliasChoices("model", "name"))
    verbose: bool = False


def _listing(desk: Desk, model: str) -> Json:
    name, weights = desk.engines[model].settings.name or model, desk.weights.get(model)
    return {
        "name": name,
        "model": name,
        "modified_at": UNKNOWN_TIME,
        "size": weights.estimate_bytes if weights else 0,
        "digest": weights.fingerprint if weights else "",
        "details": DETAILS,
    }


def _with_ours(desk: Desk, ollamas: list[Json], ours: list[Json]) -> Response:
    """A name that the settings give to a model in llama.cpp hides Ollama's model of that name."""
    hidden = {ollama_name(_listing(desk, model)["name"]) for model in _in_llama_cpp(desk)}
    shown = [model for model in ollamas if ollama_name(model["name"]) not in hidden]
    return reply({"models": shown + ours})


def _in_llama_cpp(desk: Desk) -> list[str]:
    return [name for name, model in desk.settings.models.items() if model.engine != "ollama"]


async def get_tags(request: Request) -> Response:
    """Lists every model of the settings even while Ollama is away: an agent exits without its."""
    desk = desk_of(request)
    tags = await desk.fleet.ollama.tags() if desk.fleet.ollama else []
    unseen = [] if tags else desk.settings.models
    ours = dict.fromkeys([*_in_llama_cpp(desk), *unseen])
    return _with_ours(desk, tags, [_listing(desk, model) for model in ours])


async def get_loaded(request: Request) -> Response:
    desk = desk_of(request)
    loaded = await desk.fleet.ollama.loaded() if desk.fleet.ollama else []
    ours = [
        _listing(desk, model.name)
        | {
            "size": model.held_bytes,
            "size_vram": model.held_bytes * (engine.status()["device"] == "gpu"),
            "context_length": engine.settings.context,
            "expires_at": datetime.fromtimestamp(min(model.idle_until_s, LATEST_EXPIRY_S), UTC),
        }
        for model in desk.dispatcher.seat.residency.residents
        if (engine := desk.engines[model.name]).settings.engine != "ollama"
    ]
    return _with_ours(desk, loaded, ours)


async def post_show(request: Request) -> Response:
    asked, desk = ShowRequest.model_validate((await read_json(request))[0]), desk_of(request)
    model = await desk.find(asked.model)
    settings = desk.engines[model].settings
    if desk.fleet.ollama and settings.engine == "ollama":
        return reply(
            await desk.fleet.ollama.show({"model": settings.name, "verbose": asked.verbose})
        )
    weights = desk.weights.get(model)
    return reply(
        {
            "details": DETAILS,
            "modified_at": UNKNOWN_TIME,
            "parameters": f"num_ctx {settings.context}",
            "model_info": {},
            "capabilities": [
                "embedding" if weights and weights.kind is ModelKind.EMBEDS else "completion"
            ],
        }
    )


async def get_version(request: Request) -> Response:
    ollama = desk_of(request).fleet.ollama
    return reply({"version": (ollama and ollama.status()["version"]) or SPOKEN_VERSION})


async def get_root(request: Request) -> Response:
    """Ollama's command and many front ends check this first."""
    return PlainTextResponse("hotseat is running")


ROUTES = [
    Route("/", get_root),
    Route("/api/tags", get_tags),
    Route("/api/ps", get_loaded),
    Route("/api/show", post_show, methods=["POST"]),
    Route("/api/version", get_version),
]
