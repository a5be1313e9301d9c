"""`hotseat judge`."""

import json
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from scheduler.aliases import Json
from scheduler.cli import STARTED_S
from scheduler.cli.common import (
    AsJson,
    Config,
    Exit,
    Flag,
    Text,
    connect,
    given,
    print_json,
    standard_input,
)
from scheduler.core.policy import AUTO_NAMES
from scheduler.core.tasks import Priority
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.reports.answers import answer_passes, describe

Repeated = Annotated[list[str] | None, Parameter(negative="", allow_leading_hyphen=True)]

# Python starts before our clock does, and exits after our alarm.
PROCESS_MARGIN_S = 0.15
CALLERS_FAULTS = (
    Fault.INVALID_REQUEST,
    Fault.UNSUPPORTED,
    Fault.TOO_LARGE,
    Fault.UNKNOWN_MODEL,
    Fault.PROMPT_TOO_LONG,
    Fault.BAD_SETTINGS,
)


@dataclass(frozen=True)
class Overrides:
    """The flags that apply to a request, wherever that came from."""

    model: str | None
    options: Json

    def apply(self, request: Json, **defaults: Any) -> Json:
        own = request.get("hotseat") or {}
        if not isinstance(own, dict):
            raise invalid("`hotseat` in a request must be an object.")
        return request | given(model=self.model, hotseat=defaults | own | self.options)


def judge(
    question: str | None = None,
    /,
    *,
    state: Text = None,
    choice: Repeated = None,
    level: Repeated = None,
    model: str | None = None,
    threshold: float | None = None,
    at_least: int | None = None,
    priority: Priority | None = None,
    deadline: float | None = None,
    file: Path | None = None,
    state_column: str = "state",
    columns: str | None = None,
    fresh: Flag = False,
    config: Config = None,
    as_json: AsJson = False,
) -> Exit:
    """Ask a question about a text, or about each row of a file.

    Parameters
    ----------
    question
        A yes/no question, unless options or levels are given. If it is left out, standard input
        is a whole System One request.
    state
        The text to judge. Read from standard input if left out.
    choice
        An option, as LABEL or LABEL=DESCRIPTION. Repeat for each.
    level
        A level of a score, lowest first. Repeat for each.
    model
        A model of the settings. The default, `auto`, is routed.
    threshold
        The probability that passes, on the scale of --model, or else of the generator.
    at_least
        The lowest level of a score that passes, counted from 0.
    deadline
        Return within this many seconds, whatever happens. Exits 0 for yes, 1 for no and 3 for
        unanswered.
    file
        Judge every row of a JSON Lines, CSV or TSV file. Run it again to resume.
    state_column
        The file's column that holds the text.
    columns
        For a file with no header: its columns' names, separated by commas.
    fresh
        Discard what an earlier run of this file stored.
    """
    if deadline is not None and file is None:
        _set_alarm(deadline, as_json)
    asked = _question(question, choice, level)
    is_named = threshold is not None and model not in (None, *AUTO_NAMES)
    scaled = {model: threshold} if is_named else threshold
    overrides = Overrides(model, given(threshold=scaled, at_least=at_least, priority=priority))
    if file is not None:
        if state is not None or deadline is not None:
            raise invalid("--file does not go with --state or --deadline.")
        from scheduler.cli.batch import judge_file

        names = columns.split(",") if columns else []
        return judge_file(
            connect(config), file, state_column, names, asked, overrides.apply, fresh, as_json
        )
    request = _request(asked, state)
    if deadline is None:
        _ask(config, overrides.apply(request), as_json)
        return Exit.YES
    request = overrides.apply(request, priority=Priority.INTERACTIVE, partial=True)
    try:
        return _exit_for(_ask(config, request, as_json), request)
    except HotseatError as error:
        if error.fault in CALLERS_FAULTS:
            raise
        _report_unanswered(error, as_json)
        return Exit.UNANSWERED


def _question(text: str | None, choices: list[str] | None, levels: list[str] | None) -> Json | None:
    if choices and levels:
        raise invalid("Give --choice or --level, not both.")
    if choices:
        criteria = {label: about or None for label, _, about in (c.partition("=") for c in choices)}
        if len(criteria) < len(choices):
            raise invalid("Two options have the same label.")
        return {"type": "choice", "instructions": text, "criteria": criteria}
    if levels:
        return {"type": "score", "instructions": text, "criteria": levels}
    return None if text is None else {"type": "noul", "instructions": text}


def _request(question: Json | None, state: str | None) -> Json:
    if question:
        if state is None:
            state = standard_input("Give the text with --state, or pipe it in.").removesuffix("\n")
        return {"state": state, "questions": {"answer": question}}
    if state is not None:
        raise invalid("Give a question to ask of the state.")
    try:
        request = json.loads(standard_input("Give a question, or pipe in a request as JSON."))
    except (ValueError, RecursionError) as error:
        raise invalid(f"With no question, standard input must be JSON: {error}.") from None
    if not isinstance(request, dict):
        raise invalid("With no question, standard input must be a JSON object.")
    return request


def _ask(config: Path | None, request: Json, as_json: bool) -> Json:
    from scheduler.cli.progress import waiting

    client = connect(config)
    if left_s := signal.getitimer(signal.ITIMER_REAL)[0]:
        request["hotseat"]["deadline_s"] = left_s
    try:
        with waiting(client):
            reply = client.judge(request)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if as_json:
        print_json(reply)
    else:
        print("\n".join(describe(reply)))
        print(f"job {reply['hotseat']['job']}", file=sys.stderr)
    return reply


def _exit_for(reply: Json, request: Json) -> Exit:
    """Yes if any answer passes. No only if every question was answered and none does."""
    at_least = request["hotseat"].get("at_least")
    if any(answer_passes(answer, at_least) for answer in reply["answers"].values()):
        return Exit.YES
    return Exit.UNANSWERED if reply["hotseat"].get("unanswered") else Exit.NO


def _set_alarm(deadline_s: float, as_json: bool) -> None:
    """Covers all that could hang: a frozen daemon, a full backlog, an input that never ends."""
    if not 0 < deadline_s < 1e7:
        raise invalid("--deadline must be a positive number of seconds.")

    def give_up(*_: object) -> None:
        _report_unanswered(HotseatError(Fault.DEADLINE, "No reply came in time."), as_json)
        os._exit(Exit.UNANSWERED)

    signal.signal(signal.SIGALRM, give_up)
    left_s = deadline_s - PROCESS_MARGIN_S - (time.monotonic() - STARTED_S)
    signal.setitimer(signal.ITIMER_REAL, max(left_s, 0.001))


def _report_unanswered(error: HotseatError, as_json: bool) -> None:
    print(f"hotseat: unanswered: {error}", file=sys.stderr, flush=True)
    if as_json:
        print_json({"error": {"error_type": error.fault, "message": error.message}})
        sys.stdout.flush()
