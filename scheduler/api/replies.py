"""The parts of a reply that the wire formats share."""

from scheduler.aliases import Json
from scheduler.core.actions import Reason
from scheduler.core.routing import AUTO_NAMES
from scheduler.daemon.generations import Generation
from scheduler.daemon.jobs import Job
from scheduler.engines.work import TokenOdds
from scheduler.settings import Settings

LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity


def account(job: Job) -> Json:
    return {
        "job": job.id,
        "queued_s": round(job.queued_s, 4),
        "load_s": round(job.load_s, 4),
        "run_s": round(job.run_s, 4),
        "tokens_evaluated": job.usage.evaluated_tokens,
        "tokens_reused": job.usage.reused_tokens,
    }


def generation_account(generation: Generation, settings: Settings) -> Json:
    route, reason = "named", Reason.NAMED
    if generation.asked_for in AUTO_NAMES:
        route = "generator" if generation.model == settings.generator else "judge"
        reason = Reason.ONLY_MODEL
    return account(generation.job) | {"route": route, "reason": reason, "degraded": False}


def token_odds(odds: TokenOdds) -> Json:
    return _token(odds) | {"top_logprobs": list(map(_token, odds.top))}


def _token(odds: TokenOdds) -> Json:
    return {
        "token": odds.piece.decode(errors="replace"),
        "logprob": max(odds.log_probability, LEAST_LOGPROB),
        "bytes": list(odds.piece),
    }
