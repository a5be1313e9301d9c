"""The list of models: in `data` for OpenAI's clients, and in `models` for System One's."""

from contextlib import suppress
from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import daemon_of, reply
from scheduler.api.relay.request import head_of
from scheduler.api.relay.sending import own_model, pass_on
from scheduler.settings import Settings

UNKNOWN_DATE = "1970-01-01"  # the format requires one, and a GGUF file has none


def _described(settings: Settings) -> dict[str, str]:
    roles = {settings.judge: "The judge", settings.generator: "The generator"}
    described = {name: roles.get(name, "A model") for name in settings.models}
    if settings.generator or settings.judge:
        described["auto"] = "Reads the generator, and sends close calls to the judge"
    return described


def _entry(name: str, created: int = 0, owner: str = "hotseat") -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": owner}


def _ollamas_entry(tag: Json) -> Json:
    created, namespace = 0, tag["name"].rpartition("/")[0].rpartition("/")[2]
    with suppress(ValueError):
        created = int(datetime.fromisoformat(str(tag.get("modified_at"))).timestamp())
    return _entry(tag["name"], created, namespace or "library")


async def get_models(request: Request) -> Response:
    daemon = daemon_of(request)
    described = _described(daemon.settings)
    tags = await daemon.engines.ollama.tags() if daemon.engines.ollama else []
    ollamas = [_ollamas_entry(tag) for tag in tags if tag["name"] not in described]
    return reply(
        {
            "models": [
                {"name": name, "description": text, "release_date": UNKNOWN_DATE}
                for name, text in described.items()
            ],
            "object": "list",
            "data": [*map(_entry, described), *ollamas],
        }
    )


async def get_model(request: Request) -> Response:
    daemon, name = daemon_of(request), request.path_params["name"]
    await daemon.catalog.find(name)
    if name in _described(daemon.settings) or own_model(request, name):
        return reply(_entry(name))
    return await pass_on(request, head_of(request), await request.body())


ROUTES = [Route("/v1/models", get_models), Route("/v1/models/{name:path}", get_model)]
