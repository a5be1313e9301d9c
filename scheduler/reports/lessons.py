"""Lessons, in plain words."""

from collections.abc import Iterator

from scheduler.aliases import Json
from scheduler.judging.templates import as_text
from scheduler.reports.answers import printable


def interval(found: Json) -> str:
    return f"{found['value']:+.3f} [{found['low']:+.3f},{found['high']:+.3f}]"


def taught(result: Json) -> Iterator[str]:
    lesson, measure, head, plan = (result[key] for key in ("lesson", "measure", "head", "routing"))
    yield from map(printable, result["notes"])
    yield (
        f"The generator's {measure} on {lesson['rows']} rows: {result['untaught_quality']:.3f} "
        f"untaught, {result['taught_quality']:.3f} taught (cross-validated)."
    )
    if head:
        yield (
            f"A head on layer {head['layer']} of {head['layers']} is "
            f"{'adopted' if head['is_adopted'] else 'not adopted'}: on {head['checking_rows']} "
            f"rows that did not choose it, it got {head['quality']:.3f}, "
            f"{interval(head['gain'])} against the calibrated read."
        )
    if plan and plan["asks_judge"]:
        yield (
            f"The judge is better, by {interval(plan['gain'])}. `auto` sends it "
            f"{plan['judge_share']:.0%} of rows, for {plan['quality']:.3f}."
        )
    elif plan:
        yield f"The judge is not clearly better: {interval(plan['gain'])}. `auto` never loads it."
    if lesson["threshold"] is not None:
        yield f"An answer passes at {lesson['threshold']:g}, on the lesson's scale."
    users = "name it" if lesson["is_family"] else "ask this very question, or name it,"
    yield f"Stored the lesson {lesson['name']}. Requests that {users} use it."


def listed(result: Json) -> Iterator[str]:
    for lesson in result["lessons"]:
        facts = [f"{lesson['rows']} rows"]
        if lesson["head"]:
            facts.append(f"head on layer {lesson['head']['layer']}")
        facts.append("asks the judge" if lesson["asks_judge"] else "never asks the judge")
        if lesson["stale_for"]:
            facts.append(f"STALE for {' and '.join(lesson['stale_for'])}")
        asked = as_text(lesson["question"]["instructions"] or lesson["question"]["type"])
        yield f"{lesson['name']}\t{printable(asked[:60])}\t{', '.join(facts)}"
    for name in result["unreadable"]:
        yield f"{printable(name)}\tcannot be read: it is damaged, or from a newer hotseat"
    if not result["lessons"] and not result["unreadable"]:
        yield "There are no lessons."


def removed(result: Json) -> Iterator[str]:
    yield f"Removed the lesson {printable(result['removed'])}."
