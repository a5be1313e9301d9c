"""Stores, lists and removes lessons."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import desk_of, dump, read_json, reply
from scheduler.daemon.intake import Desk
from scheduler.daemon.judgments.rules import stale_for
from scheduler.judging.lessons import Lesson

PATH = "/hotseat/lessons"
BULK = {"generator", "judge", "rows"}


def _summary(desk: Desk, taught: Lesson) -> Json:
    head = taught.generator.head
    return taught.model_dump(exclude=BULK) | {
        "rows": len(taught.rows),
        "generator": taught.generator.model,
        "judge": taught.judge and taught.judge.model,
        "head": head and {"layer": head.layer, "layers": head.layers},
        "stale_for": stale_for(taught, desk),
    }


async def list_lessons(request: Request) -> Response:
    desk = desk_of(request)
    lessons = [_summary(desk, taught) for _, taught in sorted(desk.lessons.by_name.items())]
    return reply({"lessons": lessons, "unreadable": sorted(desk.lessons.unreadable)})


async def get_lesson(request: Request) -> Response:
    return reply(desk_of(request).lessons.named(request.path_params["name"]))


async def post_lesson(request: Request) -> Response:
    taught, desk = Lesson.model_validate_json(dump((await read_json(request))[0])), desk_of(request)
    await desk.lessons.put(taught)
    return reply(_summary(desk, taught))


async def delete_lesson(request: Request) -> Response:
    await desk_of(request).lessons.remove(name := request.path_params["name"])
    return reply({"removed": name})


ROUTES = [
    Route(PATH, list_lessons, methods=["GET"]),
    Route(PATH, post_lesson, methods=["POST"]),
    Route(PATH + "/{name}", get_lesson, methods=["GET"]),
    Route(PATH + "/{name}", delete_lesson, methods=["DELETE"]),
]
