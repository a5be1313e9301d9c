"""Stores, lists and removes lessons."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import daemon_of, dump, read_json, reply
from scheduler.daemon.judgments.rules import RuleFinder
from scheduler.judging.lessons import Lesson

PATH = "/hotseat/lessons"
BULK = {"generator", "judge", "rows"}


def _summary(rules: RuleFinder, lesson: Lesson) -> Json:
    head = lesson.generator.head
    return lesson.model_dump(exclude=BULK) | {
        "rows": len(lesson.rows),
        "generator": lesson.generator.model,
        "judge": lesson.judge and lesson.judge.model,
        "head": head and {"layer": head.layer, "layers": head.layers},
        "stale_for": rules.stale_for(lesson),
    }


async def list_lessons(request: Request) -> Response:
    daemon = daemon_of(request)
    lessons = [
        _summary(daemon.rules, lesson) for _, lesson in sorted(daemon.lessons.by_name.items())
    ]
    return reply({"lessons": lessons, "unreadable": sorted(daemon.lessons.unreadable)})


async def get_lesson(request: Request) -> Response:
    return reply(daemon_of(request).lessons.named(request.path_params["name"]))


async def post_lesson(request: Request) -> Response:
    body, _ = await read_json(request)
    lesson, daemon = Lesson.model_validate_json(dump(body)), daemon_of(request)
    await daemon.lessons.put(lesson)
    return reply(_summary(daemon.rules, lesson))


async def delete_lesson(request: Request) -> Response:
    await daemon_of(request).lessons.remove(name := request.path_params["name"])
    return reply({"removed": name})


ROUTES = [
    Route(PATH, list_lessons, methods=["GET"]),
    Route(PATH, post_lesson, methods=["POST"]),
    Route(PATH + "/{name}", get_lesson, methods=["GET"]),
    Route(PATH + "/{name}", delete_lesson, methods=["DELETE"]),
]
