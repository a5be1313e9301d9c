"""The lessons that the daemon has been taught: a JSON file each, all held in memory."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from scheduler.errors import Fault, HotseatError
from scheduler.files import write_atomically
from scheduler.judging.lessons import Lesson
from scheduler.judging.questions import Question

log = logging.getLogger(__name__)

MOST_LESSONS = 1000


class LessonStore:
    """Finds a lesson by its name or its question, and stores and removes lessons."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "lessons"
        self.by_name: dict[str, Lesson] = {}
        self.unreadable: set[str] = set()  # damaged, or from a newer hotseat; left as they are
        for path in self._folder.glob("*.json"):
            try:
                self.by_name[path.stem] = Lesson.model_validate_json(path.read_bytes())
            except (OSError, ValueError) as error:
                log.warning("cannot read the lesson %s: %s", path, type(error).__name__)
                self.unreadable.add(path.stem)
        self._index()

    def named(self, name: str) -> Lesson:
        if found := self.by_name.get(name.lower()):
            return found
        # Any local user can get this error on the port, so it names no other lesson.
        message = f"There is no lesson {name[:200]!r}. `hotseat teach --list` lists them."
        raise HotseatError(Fault.NOT_FOUND, message)

    def about(self, question: Question) -> Lesson | None:
        """The newest for this very question."""
        return self._by_question.get(question.model_dump_json()) if self._by_question else None

    async def put(self, lesson: Lesson) -> None:
        if len(self.by_name) >= MOST_LESSONS and lesson.name not in self.by_name:
            message = f"There are {MOST_LESSONS} lessons, which is the limit. Remove some."
            raise HotseatError(Fault.TOO_LARGE, message)
        await self._change(
            lesson.name, lambda path: write_atomically(path, lesson.model_dump_json())
        )
        self.by_name[lesson.name] = lesson
        self._index()

    async def remove(self, name: str) -> None:
        name = name if name in self.unreadable else self.named(name).name
        await self._change(name, lambda path: path.unlink(missing_ok=True))
        self.by_name.pop(name, None)
        self._index()

    def _index(self) -> None:
        oldest_first = sorted(self.by_name.values(), key=lambda lesson: lesson.taught_at_s)
        self._by_question = {
            lesson.question.model_dump_json(): lesson
            for lesson in oldest_first
            if not lesson.is_family
        }

    async def _change(self, name: str, change: Callable[[Path], None]) -> None:
        path = self._folder / f"{name}.json"
        try:
            await asyncio.to_thread(change, path)
        except OSError as error:
            raise HotseatError(Fault.STORAGE, f"Cannot change {path}: {error}.") from None
        self.unreadable.discard(name)
