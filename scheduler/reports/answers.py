"""A judgment's reply, a line for each question."""

from collections.abc import Iterator

from scheduler.aliases import Json
from scheduler.judging.passing import passes


def printable(text: str) -> str:
    """Text from a file or a request must not steer the terminal or break a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe(reply: Json) -> Iterator[str]:
    unanswered = reply["hotseat"].get("unanswered", [])
    several = len(reply["answers"]) + len(unanswered) > 1
    for name, answer in reply["answers"].items():
        how = answer["hotseat"]
        marks = [how["route"], how["reason"].replace("_", " ")]
        if how["degraded"]:
            marks.append("degraded")
        if lesson := how.get("lesson"):
            unused = "" if lesson["used"] else f" not used: {lesson['reason'].replace('_', ' ')}"
            marks.append(f"lesson {lesson['name']}{unused}")
        if how.get("missing_labels"):
            marks.append("a label is only bounded")
        line = f"{_verdict(answer)}\t{how['model']} ({', '.join(dict.fromkeys(marks))})"
        yield f"{printable(name)}\t{line}" if several else line
    for name in unanswered:
        yield f"{printable(name)}\tunanswered"


def answer_passes(answer: Json, at_least: int | None = None) -> bool:
    """The daemon's verdict where the request had a threshold, and otherwise the default one."""
    shares = [answer["noul"]] if "noul" in answer else list(answer["probabilities"].values())
    return bool(answer.get("passed", passes(answer["type"], shares, at_least)))


def _verdict(answer: Json) -> str:
    if answer["type"] == "noul":
        word = "yes" if answer_passes(answer) else "no"
        return f"{word}\tP(yes) {answer['noul']:.3f}"
    passed = {True: ", passed", False: ", not passed", None: ""}[answer.get("passed")]
    if answer["type"] == "choice":
        share = answer["probabilities"][answer["choice"]]
        return f"{printable(answer['choice'])}\tP {share:.3f}{passed}"
    return f"{answer['score']:.2f}\tlevels 0 to {len(answer['legend']) - 1}{passed}"
