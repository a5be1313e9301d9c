"""Whose turn it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.core.actions import Reason, Why
from scheduler.core.policy import Policy
from scheduler.core.queue import Lane, TaskState
from scheduler.core.tasks import Priority

# A bound is never so short that switching would take most of the seat's time.
LEAST_BOUND_IN_SWITCHES = 5
DEADLINE_SAFETY = 1.5


@dataclass(frozen=True, slots=True)
class Claim:
    """What a lane has to wait for, and how long it may be made to wait."""

    lane: Lane
    is_resident: bool  # its model
    switch_s: float
    run_s: float  # of its first task
    bound_s: float
    held: Why | None = None  # it may not go before its bound

    @property
    def latest_start_s(self) -> float:
        return self.lane.since_s + self.bound_s - self.switch_s

    @property
    def deadline_start_s(self) -> float:
        return self.lane.head.task.deadline_at_s - DEADLINE_SAFETY * (self.switch_s + self.run_s)


@dataclass(frozen=True, slots=True)
class Turn:
    claim: Claim
    why: Why


def bound_s(policy: Policy, lane: Lane, load_s: float) -> float:
    return max(policy.wait_bounds_s[lane.priority], LEAST_BOUND_IN_SWITCHES * load_s)


def next_turn(claims: Sequence[Claim], now_s: float) -> Turn | None:
    """Whoever has reached their bound; else the highest priority, and in it the resident model."""

    def turn(claim: Claim, reason: Reason) -> Turn:
        waited_s = now_s - claim.lane.head.arrived_s
        return Turn(claim, Why(reason, waited_s=waited_s, switch_s=claim.switch_s))

    if due := [claim for claim in claims if claim.latest_start_s <= now_s]:
        return turn(min(due, key=lambda claim: claim.latest_start_s), Reason.BOUND_REACHED)
    free = [claim for claim in claims if claim.held is None]
    if not free:
        return None
    best = min(free, key=place_in_line)
    peers = (claim for claim in free if claim.lane.priority is best.lane.priority)
    pressed = min(peers, key=lambda claim: claim.deadline_start_s)
    if pressed.deadline_start_s <= now_s + best.switch_s + best.run_s:
        return turn(pressed, Reason.DEADLINE_NEAR)
    return turn(best, Reason.RESIDENT if best.is_resident else Reason.FIRST_IN_LINE)


def turn_around_pauses(claims: Sequence[Claim], policy: Policy, now_s: float) -> Turn | None:
    paused = [claim for claim in claims if claim.lane.head.started]
    for claim in paused:
        if urgent := _cuts_in(claim.lane.head, claims, policy, now_s):
            return Turn(urgent, Why(Reason.URGENT, waited_s=now_s - urgent.lane.head.arrived_s))
    turn = next_turn(claims, now_s)
    if paused and turn and not turn.claim.is_resident:
        # A paused task pins its model, so it has to end before anything can load.
        return Turn(min(paused, key=place_in_line), Why(Reason.PAUSED))
    return turn


def should_pause(running: TaskState, claims: Sequence[Claim], policy: Policy, now_s: float) -> bool:
    """Work that has waited out its bound yields only briefly, or it might never end."""
    if _cuts_in(running, claims, policy, now_s):
        return True
    turn = next_turn(claims, now_s)
    return (
        turn is not None
        and not running.reached_bound
        and turn.claim.is_resident
        and turn.claim.lane.priority.rank < running.task.priority.rank
    )


def _cuts_in(
    call: TaskState, claims: Sequence[Claim], policy: Policy, now_s: float
) -> Claim | None:
    """Interactive work that is only a prefill needs no turn, until the call's pauses add up."""
    allowed_s = policy.wait_bounds_s[Priority.INTERACTIVE]
    if call.task.priority is Priority.INTERACTIVE or call.paused_s(now_s) >= allowed_s:
        return None
    reads = (
        claim
        for claim in claims
        if claim.lane.priority is Priority.INTERACTIVE
        and claim.is_resident
        and not claim.lane.head.task.decode_tokens
    )
    return min(reads, key=place_in_line, default=None)


def place_in_line(claim: Claim) -> tuple[int, bool, float]:
    return claim.lane.priority.rank, not claim.is_resident, claim.lane.head.arrived_s
