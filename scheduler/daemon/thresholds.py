"""Which model's scale a caller's threshold is on."""

from scheduler.daemon.requests import Judgment
from scheduler.errors import Fault, HotseatError
from scheduler.judging.questions import Score
from scheduler.settings import Settings


def thresholds(request: Judgment, first: str, settings: Settings) -> dict[str, float] | None:
    """By model. The model that is read first has one, or the request is refused."""
    at_least, threshold = request.hotseat.at_least, request.hotseat.threshold
    for name, question in request.questions.items():
        if isinstance(question, Score) and (at_least or 0) >= len(question.criteria):
            last = len(question.criteria) - 1
            raise _invalid(f"at_least is {at_least}, but the last level of {name!r} is {last}.")
    if threshold is None:
        return None
    if not isinstance(threshold, dict):
        threshold = {settings.generator or first: threshold}
    if unknown := threshold.keys() - settings.models.keys():
        raise _invalid(f"The threshold names {unknown.pop()!r}, which is not a model here.")
    if first not in threshold:
        raise _invalid(
            f"The threshold is on the scale of {' and '.join(threshold) or 'no model'}, but "
            f'{first} answers, and scales differ. Write "threshold": {{"{first}": NUMBER}}.'
        )
    return threshold


def _invalid(message: str) -> HotseatError:
    return HotseatError(Fault.INVALID_REQUEST, message)
