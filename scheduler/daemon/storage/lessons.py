"""The lessons that the daemon has been taught: a JSON file each, all held in memory."""

import asyncio
import logging
import os
import tempfile
from pathlib import Path

from scheduler.errors import Fault, HotseatError
from scheduler.judging.lessons import Lesson
from scheduler.judging.questions import Question

log = logging.getLogger(__name__)

MOST_LESSONS = 1000


class LessonStore:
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
        known = ", ".join(sorted(self.by_name)) or "none"
        raise HotseatError(
            Fault.NOT_FOUND, f"There is no lesson {name[:200]!r}. There are: {known}."
        )

    def about(self, question: Question) -> Lesson | None:
        """The newest for this very question."""
        return self._by_question.get(question.model_dump_json()) if self._by_question else None

    async def put(self, taught: Lesson) -> None:
        if len(self.by_name) >= MOST_LESSONS and taught.name not in self.by_name:
            message = f"There are {MOST_LESSONS} lessons, which is the limit. Remove some."
            raise HotseatError(Fault.TOO_LARGE, message)
        await self._on_disk(taught.name, taught.model_dump_json().encode())
        self.by_name[taught.name] = taught
        self._index()

    async def remove(self, name: str) -> None:
        name = name if name in self.unreadable else self.named(name).name
        await self._on_disk(name, None)
        self.by_name.pop(name, None)
        self._index()

    def _index(self) -> None:
        oldest_first = sorted(self.by_name.values(), key=lambda taught: taught.taught_at_s)
        self._by_question = {
            taught.question.model_dump_json(): taught
            for taught in oldest_first
            if not taught.is_family
        }

    async def _on_disk(self, name: str, data: bytes | None) -> None:
        path = self._folder / f"{name}.json"
        try:
            await asyncio.to_thread(_replace, path, data)
        except OSError as error:
            raise HotseatError(Fault.STORAGE, f"Cannot change {path}: {error}.") from None
        self.unreadable.discard(name)


def _replace(path: Path, data: bytes | None) -> None:
    if data is None:
        return path.unlink(missing_ok=True)
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False, suffix=".partial") as file:
        try:
            file.write(data)
            file.flush()
            os.fsync(file)
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
