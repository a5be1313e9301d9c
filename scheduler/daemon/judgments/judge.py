"""Puts doubted reads to the judge, unless what is known shows that a load could not help."""

import logging
from collections.abc import Mapping

from scheduler.core import routing
from scheduler.core.actions import Reason, Why
from scheduler.core.judge_context import JudgeContext, JudgePrompt
from scheduler.core.judge_loads import JudgeLoads
from scheduler.core.models import ModelState
from scheduler.core.routing import Route
from scheduler.core.view import SeatView
from scheduler.daemon.catalog import ModelCatalog, ModelRecord
from scheduler.daemon.clock import now_s
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import Job
from scheduler.daemon.judgments.asked import AskedQuestion
from scheduler.daemon.judgments.rounds import run_rounds
from scheduler.daemon.pacing import Pacer
from scheduler.daemon.sizes import has_known_context, hopeless_length
from scheduler.engines.work import USUAL_BYTES_PER_TOKEN, Prompt, counts_in
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import LEAST_TRUSTED_MASS, ModelAnswer

log = logging.getLogger(__name__)

# A judge that is still downloading must not hold up a judgment that can do without it.
JUDGE_READY_WITHIN_S = 5
# The core remembers a lack of memory by itself.
LOAD_FAULTS = (
    *(Fault.BAD_MODEL_FILE, Fault.WORKER_DIED, Fault.STALLED),
    *(Fault.ENGINE_ERROR, Fault.ENGINE_AWAY, Fault.UNKNOWN_MODEL),
)

Doubts = Mapping[str, tuple[AskedQuestion, ModelAnswer]]  # each with the generator's read


class JudgeCalls:
    """Asks the judge, and learns from how that goes."""

    def __init__(self, catalog: ModelCatalog, intake: Intake, seat: SeatView) -> None:
        self._catalog, self._intake, self._seat = catalog, intake, seat
        self._models: object = None
        self._has_run = False
        self._context, self._loads = JudgeContext(0), JudgeLoads()

    async def ask(self, job: Job, doubts: Doubts) -> Mapping[str, ModelAnswer | Route]:
        """For each question, the judge's answer or the route by which the generator's stands."""
        questions = {name: asked for name, (asked, _) in doubts.items()}
        if self._seat.policy.judge is None:
            return routing.routes_kept_from_judge(questions, self._seat)
        judge = (one := next(iter(questions.values()))).judge
        try:
            await self._prepare(one)
            prompts = await _prompts(job, doubts)
            kept = self._kept(judge.record, questions, prompts)
        except HotseatError as error:
            is_only_slow = error.fault is Fault.DEADLINE and now_s() < job.deadline_at_s
            _log_failure(job, judge.name, "not being ready" if is_only_slow else error.fault)
            cause = Fault.BAD_MODEL_FILE if is_only_slow else error.fault
            return dict.fromkeys(doubts, routing.route_after_judge_failed(cause))
        sent = {name: one.reads(judge) for name, one in questions.items() if name not in kept}
        outcomes = await run_rounds(self._intake, job, judge.record, sent, fail_fast=False)
        faults = {name: fault for name, one in outcomes.items() if (fault := _fault_in(one))}
        for fault in set(faults.values()):
            _log_failure(job, judge.name, fault)
        if judge.name in job.models_run:
            self._has_run = True
            self._loads.loaded()
        elif any(fault in LOAD_FAULTS for fault in faults.values()):
            self._loads.failed(now_s())
        answers = {}
        for name, outcome in outcomes.items():
            why = self._learn_length(prompts[name], outcome)
            if name in faults:
                kept[name] = routing.route_after_judge_failed(faults[name], why)
            elif isinstance(outcome, ModelAnswer):
                answers[name] = outcome
        return answers | kept

    async def _prepare(self, asked: AskedQuestion) -> None:
        """What has been learned holds only for the same two models."""
        judge, generator = asked.judge.record, asked.first.record
        until_s = min(asked.job.deadline_at_s, now_s() + JUDGE_READY_WITHIN_S)
        facts = await self._catalog.prepare(judge, until_s)
        models = (
            facts.identity,
            judge.driver.context,
            generator.facts and generator.facts.fingerprint,
        )
        if models != self._models:
            self._models = models
            self._context, self._loads = JudgeContext(judge.driver.context), JudgeLoads()

    def _kept(
        self,
        judge: ModelRecord,
        questions: Mapping[str, AskedQuestion],
        prompts: Mapping[str, JudgePrompt],
    ) -> dict[str, Route]:
        is_resident = self._seat.state(judge.name) is ModelState.RESIDENT
        not_loading = None if is_resident else self._loads.why_not_tried(now_s())
        can_measure, known = self._has_run or has_known_context(judge), {}
        for name, prompt in prompts.items():
            why = None
            if can_measure or prompt.is_hopeless:
                why = self._context.why_too_long(prompt, is_resident, now_s())
            if why := why or not_loading:
                known[name] = why
        return routing.routes_kept_from_judge(questions, self._seat, known)

    def _learn_length(self, prompt: JudgePrompt, outcome: ModelAnswer | HotseatError) -> Why | None:
        """Returns the numbers of a refusal that has them."""
        if isinstance(outcome, ModelAnswer):
            self._context.answered(prompt, outcome.longest_prompt.tokens, now_s())
        elif counts := counts_in(outcome):
            tokens, context = counts
            self._context.refused(prompt, tokens, context, now_s())
            return Why(Reason.TOO_LONG_FOR_JUDGE, prompt_tokens=tokens, context_tokens=context)
        elif outcome.fault is Fault.PROMPT_TOO_LONG:
            self._context.refused_uncounted(prompt, now_s())
        return None


async def _prompts(job: Job, doubts: Doubts) -> dict[str, JudgePrompt]:
    """Of the questions that the judge can take."""
    prompts, pacer = {}, Pacer(job)
    for name, (asked, answer) in doubts.items():
        if not asked.why_judge_cannot_answer():
            prompts[name] = _prompt(asked, *answer.longest_prompt)
        await pacer.give_way()
    return prompts


def _prompt(asked: AskedQuestion, tokens: int, characters: int) -> JudgePrompt:
    """From the length of the generator's. The judge's format may say more, or less."""
    own = max((read.prompt for read in next(asked.reads(asked.judge))), key=Prompt.characters)
    density = max(characters, 1) / tokens if tokens else USUAL_BYTES_PER_TOKEN
    shared = min(own.characters(), characters)
    expected = shared / density + (own.characters() - shared) / USUAL_BYTES_PER_TOKEN
    is_hopeless = hopeless_length(asked.judge.record, own.flat()) is not None
    return JudgePrompt(max(1, expected), density, is_hopeless)


def _fault_in(outcome: ModelAnswer | HotseatError) -> Fault | None:
    if isinstance(outcome, HotseatError):
        return outcome.fault
    return Fault.UNTRUSTED_READ if outcome.label_mass < LEAST_TRUSTED_MASS else None


def _log_failure(job: Job, judge: str, cause: str) -> None:
    """Never an error's message, which may quote a request."""
    log.warning("job %s got no answer from the judge %s, because of %s", job.id, judge, cause)
