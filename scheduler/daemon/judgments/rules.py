"""How each question of a request is decided: in which format, with which lesson and threshold."""

from dataclasses import dataclass
from functools import cached_property

from scheduler.core.routing import RoutingRule
from scheduler.daemon.catalog import ModelCatalog, ModelRecord
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.lessons import LessonStore
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.judging.formats import Format
from scheduler.judging.lessons import Lesson, ModelFit
from scheduler.judging.questions import Question, ScoreQuestion
from scheduler.settings import Settings


@dataclass(frozen=True)
class PromptedModel:
    """A model, with the format in which one request's questions are put to it."""

    record: ModelRecord
    format: Format
    format_name: str  # with its version

    @property
    def name(self) -> str:
        return self.record.name

    @cached_property
    def prompt_digest(self) -> str:
        return self.format.digest()

    def why_cannot_take(self, question: Question) -> str | None:
        return self.format.why_cannot_take(question, self.record.driver.traits.most_labels)

    def fit_in(self, lesson: Lesson | None) -> ModelFit | None:
        """The lesson's part for these very weights and this very prompt."""
        if lesson is None or self.record.facts is None:
            return None
        labels = self.record.driver.traits.most_labels
        for fit in lesson.fits():
            if fit.fingerprint == self.record.facts.fingerprint and (
                fit.prompt_digest == self.prompt_digest
                or self.format.asked_alike_before(fit.prompt_digest, lesson.question, labels)
            ):
                return fit
        return None


@dataclass(frozen=True, slots=True)
class DecisionRule:
    """The threshold and the lesson that apply to one question."""

    thresholds: dict[str, float] | None  # the caller's, by model
    at_least: int | None
    lesson: Lesson | None = None
    unused_lesson: tuple[str, str] | None = None  # its name, and why

    def threshold(self, model: str) -> float | None:
        if self.thresholds:
            return self.thresholds[model]
        lesson = self.lesson
        return lesson.threshold if lesson and lesson.at_least == self.at_least else None

    def routing_rule(self, judge: str | None) -> RoutingRule:
        fits = self.thresholds is None or judge in self.thresholds
        if (lesson := self.lesson) is None:
            return RoutingRule(threshold_fits_judge=fits)
        return RoutingRule(
            lesson.close_log_odds,
            least_label_mass=0,
            asks_judge=lesson.asks_judge,
            judge_is_no_worse=lesson.judge_is_no_worse,
            threshold_fits_judge=fits,
        )


class RuleFinder:
    """Finds the formats, lessons and thresholds that a request asks for, or refuses it."""

    def __init__(self, settings: Settings, catalog: ModelCatalog, lessons: LessonStore) -> None:
        self._settings, self._catalog, self._lessons = settings, catalog, lessons

    def prompted(self, record: ModelRecord, format_name: str | None = None) -> PromptedModel:
        own, known = record.driver.settings, self._settings.every_format
        name = (format_name or own.prompt).lower()
        if name not in known:
            raise invalid(
                f"There is no prompt format {name[:200]!r}. There are: {', '.join(known)}."
            )
        format = self._settings.format_of(own, name)
        return PromptedModel(record, format, f"{name}@{format.version}")

    async def first_model(self, request: JudgmentRequest) -> PromptedModel:
        return self.prompted(await self._catalog.find(request.model), request.hotseat.format)

    def stale_for(self, lesson: Lesson) -> list[str]:
        """The lesson's models that have gone, or whose weights or prompt have changed."""
        return [
            fit.model
            for fit in lesson.fits()
            if (record := self._catalog.records.get(fit.model)) is None
            or (record.facts and not self.prompted(record).fit_in(lesson))
        ]

    def checked_thresholds(
        self, request: JudgmentRequest, first: PromptedModel
    ) -> dict[str, float] | None:
        """By model. Also refuses all that is wrong with the request whichever weights answer."""
        options, catalog = request.hotseat, self._catalog
        lesson = self._lessons.named(options.lesson) if options.lesson else None
        for name, question in request.questions.items():
            last = len(question.criteria) - 1 if isinstance(question, ScoreQuestion) else None
            if last is not None and (options.at_least or 0) > last:
                raise invalid(
                    f"at_least is {options.at_least}, but the last level of {name!r} is {last}."
                )
            if lesson and not lesson.covers(question):
                raise invalid(
                    f"{name!r} has another type or other options than {lesson.name} was for."
                )
        if (given := options.threshold) is None:
            return None
        if not isinstance(given, dict):
            if lesson:  # which puts every model on one scale
                return dict.fromkeys(catalog.records, given)
            given = {self._settings.generator or first.name: given}
        thresholds = {}
        for name, threshold in given.items():
            if (record := catalog.named(name)) is None:
                raise invalid(f"The threshold names {name!r}, which is not a model here.")
            thresholds[record.name] = threshold
        if first.name not in thresholds:
            raise invalid(
                f"The threshold is on the scale of {' and '.join(thresholds) or 'no model'}, but "
                f'{first.name} answers, and scales differ. Write "threshold": '
                f'{{"{first.name}": NUMBER}}.'
            )
        return thresholds

    def rules(self, request: JudgmentRequest, first: PromptedModel) -> dict[str, DecisionRule]:
        """For each question. The first model must have been prepared."""
        options, thresholds = request.hotseat, self.checked_thresholds(request, first)
        named = self._lessons.named(options.lesson) if options.lesson else None

        def rule(lesson: Lesson | None) -> DecisionRule:
            if lesson is None:
                return DecisionRule(thresholds, options.at_least)
            if thresholds and not named:  # that number was chosen on the model's own scale
                return DecisionRule(
                    thresholds, options.at_least, None, (lesson.name, "own_threshold")
                )
            if first.fit_in(lesson):
                at_least = lesson.at_least if options.at_least is None else options.at_least
                return DecisionRule(thresholds, at_least, lesson)
            if thresholds:
                raise invalid(
                    f"The threshold is on the scale of the lesson {lesson.name}, which was not "
                    f"fitted on the weights and prompt that {first.name} has now. Run "
                    "`hotseat teach` again."
                )
            why = "stale" if first.name in [fit.model for fit in lesson.fits()] else "other_model"
            return DecisionRule(None, options.at_least, None, (lesson.name, why))

        rules = {
            name: rule(None if options.lesson is False else named or self._lessons.about(question))
            for name, question in request.questions.items()
        }
        for name, question in request.questions.items():
            if why := first.why_cannot_take(question):
                message = f"{first.name} cannot answer {name!r} in {first.format_name}: {why}."
                raise HotseatError(Fault.UNSUPPORTED, message)
        return rules
