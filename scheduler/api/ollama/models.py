"""Ollama's routes about models. None of them queues."""

from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import daemon_of, hold_parsed, reply
from scheduler.api.relay.sending import pass_on, read_request
from scheduler.core.models import ModelKind
from scheduler.daemon.catalog import ModelCatalog, ModelRecord
from scheduler.engines.settings import ollama_name
from scheduler.errors import invalid

SPOKEN_VERSION = "0.12.11"  # of Ollama's API, where there is no Ollama to ask
DETAILS = {"format": "gguf"}
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
LATEST_EXPIRY_S = 2**33


def _listing(record: ModelRecord) -> Json:
    facts = record.facts
    return {
        "name": record.public_name,
        "model": record.public_name,
        "modified_at": UNKNOWN_TIME,
        "size": facts.estimate_bytes if facts else 0,
        "digest": facts.fingerprint if facts else "",
        "details": DETAILS,
    }


def _unshared(catalog: ModelCatalog) -> list[ModelRecord]:
    """The models that only hotseat can list."""
    return [record for record in catalog.records.values() if not record.driver.traits.is_shared]


def _with_ours(catalog: ModelCatalog, ollamas: list[Json], ours: list[Json]) -> Response:
    """A name that the settings give to a model of our own hides Ollama's model of that name."""
    hidden = {ollama_name(record.public_name) for record in _unshared(catalog)}
    shown = [model for model in ollamas if ollama_name(model["name"]) not in hidden]
    return reply({"models": shown + ours})


async def get_tags(request: Request) -> Response:
    """Lists every model of the settings even while Ollama is away: an agent exits without its."""
    daemon = daemon_of(request)
    tags = await daemon.engines.ollama.tags() if daemon.engines.ollama else []
    unseen = [] if tags else [daemon.catalog.records[name] for name in daemon.settings.models]
    ours = dict.fromkeys([*_unshared(daemon.catalog), *unseen])
    return _with_ours(daemon.catalog, tags, list(map(_listing, ours)))


async def get_loaded(request: Request) -> Response:
    daemon, ours = daemon_of(request), []
    loaded = await daemon.engines.ollama.loaded() if daemon.engines.ollama else []
    for record in _unshared(daemon.catalog):
        if record.name in daemon.dispatcher.view.residents():
            model = daemon.dispatcher.view.model(record.name)
            in_memory = {
                "size": model.held_bytes,
                "size_vram": model.held_bytes * (record.driver.status()["device"] == "gpu"),
                "context_length": record.driver.context,
                "expires_at": datetime.fromtimestamp(min(model.idle_until_s, LATEST_EXPIRY_S), UTC),
            }
            ours.append(_listing(record) | in_memory)
    return _with_ours(daemon.catalog, loaded, ours)


async def post_show(request: Request) -> Response:
    asked, daemon = await read_request(request), daemon_of(request)
    hold_parsed(request, [asked.fields, asked.data])
    if (name := asked.text("model", "name")) is None:
        raise invalid("model is required")
    if (record := await daemon.catalog.find(name)).driver.traits.is_shared:
        return await pass_on(request, asked.head, asked.body(model=record.public_name))
    embeds = record.facts and record.facts.kind is ModelKind.EMBEDS
    return reply(
        {
            "details": DETAILS,
            "modified_at": UNKNOWN_TIME,
            "parameters": f"num_ctx {record.driver.context}",
            "model_info": {},
            "capabilities": ["embedding" if embeds else "completion"],
        }
    )


async def get_version(request: Request) -> Response:
    ollama = daemon_of(request).engines.ollama
    return reply({"version": (ollama and ollama.status()["version"]) or SPOKEN_VERSION})


async def get_root(request: Request) -> Response:
    """Ollama's command and many front ends check this first, and some of them read it."""
    ollama = daemon_of(request).engines.ollama
    is_there = ollama and not ollama.status()["error"]
    return PlainTextResponse(f"{'Ollama' if is_there else 'hotseat'} is running")


ROUTES = [
    Route("/", get_root),
    Route("/api/tags", get_tags),
    Route("/api/ps", get_loaded),
    Route("/api/show", post_show, methods=["POST"]),
    Route("/api/version", get_version),
]
