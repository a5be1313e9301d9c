"""The terms on which a question is decided: each model's format, and the scale of its threshold."""

from dataclasses import dataclass

from scheduler.core.routing import RoutingRule
from scheduler.daemon.intake import Desk
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import ModelAnswer
from scheduler.judging.formats import Format
from scheduler.judging.lessons import Lesson, ModelFit
from scheduler.judging.questions import ScoreQuestion

UNTAUGHT = RoutingRule()


@dataclass(frozen=True, slots=True)
class Reader:
    """A model, as one request puts questions to it."""

    model: str
    format: Format
    format_name: str  # with its version
    prompt_digest: str
    most_labels: int

    def fitted(self, taught: Lesson, desk: Desk) -> ModelFit | None:
        weights = desk.weights.get(self.model)
        own = weights and weights.fingerprint, self.prompt_digest
        parts = filter(None, (taught.generator, taught.judge))
        return next((part for part in parts if (part.fingerprint, part.prompt_digest) == own), None)


@dataclass(frozen=True, slots=True)
class Terms:
    """For one question."""

    thresholds: dict[str, float] | None  # the caller's, by model
    at_least: int | None
    taught: Lesson | None = None
    unused_lesson: tuple[str, str] | None = None  # its name, and why

    @property
    def lesson(self) -> RoutingRule:
        if self.taught is None:
            return UNTAUGHT
        return RoutingRule(
            close_log_odds=self.taught.close_log_odds,
            least_label_mass=0,
            asks_judge=self.taught.asks_judge,
        )

    def has_scale_for(self, model: str | None) -> bool:
        return self.thresholds is None or model in self.thresholds

    def threshold(self, model: str) -> float | None:
        if self.thresholds:
            return self.thresholds[model]
        taught = self.taught
        return taught.threshold if taught and taught.at_least == self.at_least else None

    def margin_log_odds(self, answer: ModelAnswer, model: str) -> float:
        return answer.margin_log_odds(self.threshold(model), UNTAUGHT.threshold, self.at_least)

    def passed(self, answer: ModelAnswer, model: str) -> bool | None:
        threshold = self.threshold(model)
        return None if threshold is None else answer.tested(self.at_least) >= threshold


def reader(desk: Desk, model: str, format_name: str | None = None) -> Reader:
    engine, known = desk.engines[model], desk.settings.every_format
    name = (format_name or engine.settings.prompt).lower()
    if name not in known:
        raise _invalid(f"There is no prompt format {name[:200]!r}. There are: {', '.join(known)}.")
    format = desk.settings.format_of(engine.settings, name)
    labels = engine.traits.most_labels
    return Reader(model, format, f"{name}@{format.version}", format.digest(), labels)


def stale_for(taught: Lesson, desk: Desk) -> list[str]:
    """The lesson's models that have gone, or whose weights or prompt have changed."""
    return [
        part.model
        for part in filter(None, (taught.generator, taught.judge))
        if part.model not in desk.engines
        or (part.model in desk.weights and not reader(desk, part.model).fitted(taught, desk))
    ]


def check(request: JudgmentRequest, first: Reader, desk: Desk) -> dict[str, float] | None:
    """Refuses what is wrong whichever weights answer. Returns the thresholds, by model."""
    options = request.hotseat
    taught = desk.lessons.named(options.lesson) if options.lesson else None
    for name, question in request.questions.items():
        if isinstance(question, ScoreQuestion) and (options.at_least or 0) >= len(
            question.criteria
        ):
            last = len(question.criteria) - 1
            raise _invalid(
                f"at_least is {options.at_least}, but the last level of {name!r} is {last}."
            )
        if taught and not taught.covers(question):
            raise _invalid(
                f"{name!r} has another type or other options than {taught.name} was for."
            )
    if (threshold := options.threshold) is None:
        return None
    if not isinstance(threshold, dict):
        if taught:  # which puts every model on one scale
            return dict.fromkeys(desk.engines, threshold)
        threshold = {desk.settings.generator or first.model: threshold}
    threshold = {desk.fleet.find(name) or name: value for name, value in threshold.items()}
    if unknown := threshold.keys() - desk.engines.keys():
        raise _invalid(f"The threshold names {unknown.pop()!r}, which is not a model here.")
    if first.model not in threshold:
        raise _invalid(
            f"The threshold is on the scale of {' and '.join(threshold) or 'no model'}, but "
            f'{first.model} answers, and scales differ. Write "threshold": '
            f'{{"{first.model}": NUMBER}}.'
        )
    return threshold


def terms_of(request: JudgmentRequest, first: Reader, desk: Desk) -> dict[str, Terms]:
    """The first model has been prepared."""
    options, thresholds = request.hotseat, check(request, first, desk)
    named = desk.lessons.named(options.lesson) if options.lesson else None

    def terms(taught: Lesson | None) -> Terms:
        if taught is None:
            return Terms(thresholds, options.at_least)
        if thresholds and not named:  # that number was chosen on the model's own scale
            return Terms(thresholds, options.at_least, None, (taught.name, "own_threshold"))
        if first.fitted(taught, desk):
            at_least = taught.at_least if options.at_least is None else options.at_least
            return Terms(thresholds, at_least, taught)
        if thresholds:
            raise _invalid(
                f"The threshold is on the scale of the lesson {taught.name}, which was not fitted "
                f"on the weights and prompt that {first.model} has now. Run `hotseat teach` again."
            )
        taught_models = [part.model for part in (taught.generator, taught.judge) if part]
        why = "stale" if first.model in taught_models else "other_model"
        return Terms(None, options.at_least, None, (taught.name, why))

    return {
        name: terms(None if options.lesson is False else named or desk.lessons.about(question))
        for name, question in request.questions.items()
    }


def _invalid(message: str) -> HotseatError:
    return HotseatError(Fault.INVALID_REQUEST, message)
