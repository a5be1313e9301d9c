"""`hotseat eval` and `hotseat teach`."""

import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from cyclopts import Parameter, validators

from scheduler.cli.common import AsJson, Config, Flag, Text, connect, print_json, show
from scheduler.errors import Fault, HotseatError, invalid

if TYPE_CHECKING:
    from scheduler.evaluation.study import Study

Words = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]
Share = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))]
LESSONS = "/hotseat/lessons"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Common:
    """
    Parameters
    ----------
    question
        The text of a yes/no question, or a .json file with a question object. It may be left out
        if each row has its own.
    state_column
        The column that holds the text.
    label_column
        The column that holds the label, if that is not `label`.
    group_column
        Rows with the same value here are not independent. The default is `group`.
    instructions_column
        The column with a row's own instructions. The default is `instructions`.
    columns
        For a file with no header: its columns' names, separated by commas.
    yes
        A word of the file's that means yes, such as `spam`. Repeat for each.
    no
        A word that means no.
    at_least
        The lowest level of a score that passes, counted from 0. The default is the last.
    threshold
        The probability that passes.
    margin
        The loss of AUC, or of accuracy, that is not worth a load of the judge.
    yardstick
        What labels a file that has none: a model, by default the judge. For `eval` also
        systemone:URL or openai:URL, with the key in YARDSTICK_API_KEY; rows are then sent there.
    yardstick_model
        The model to ask of a hosted yardstick.
    lesson
        The lesson's name.
    fresh
        Ask the local models again, in place of using an earlier run's answers.
    """

    question: Text = None
    state_column: str = "state"
    label_column: str | None = None
    group_column: str | None = None
    instructions_column: str | None = None
    columns: str | None = None
    yes: Words = ()
    no: Words = ()
    at_least: int | None = None
    threshold: Share | None = None
    margin: Share = 0.02
    yardstick: str | None = None
    yardstick_model: str | None = None
    lesson: str | None = None
    fresh: Flag = False
    config: Config = None
    as_json: AsJson = False


DEFAULTS = Common()


@contextmanager
def _study(file: Path, options: Common) -> "Iterator[Study]":
    from scheduler.evaluation.answerer import RowAnswerer
    from scheduler.evaluation.dataset import Columns, load
    from scheduler.evaluation.metrics import Scale
    from scheduler.evaluation.study import Study
    from scheduler.settings import load_settings

    named = options.state_column, options.label_column, options.group_column
    header = options.columns.split(",") if options.columns else ()
    columns = Columns(*named, options.instructions_column, header, options.yes, options.no)
    dataset = load(file, options.question, columns, options.at_least)
    scale = Scale(dataset.question, options.at_least)
    answerer = RowAnswerer(load_settings(options.config), options.fresh)
    study = Study(
        answerer, dataset, scale, options.margin, options.yardstick, options.yardstick_model
    )
    try:
        yield study
    except (KeyboardInterrupt, HotseatError) as error:
        if getattr(error, "fault", None) not in (Fault.INVALID_REQUEST, Fault.NOT_FOUND):
            print("Finished rows are kept. Run the same command to resume.", file=sys.stderr)
        raise


def eval(
    file: Path,
    /,
    *,
    options: Common = DEFAULTS,
    variants: Path | None = None,
    html: Path | None = None,
    export: Path | None = None,
) -> None:
    """Find out whether the judge is worth loading, for one question and your own rows.

    Parameters
    ----------
    file
        JSON Lines, CSV or TSV.
    variants
        A JSON list of changes to try one after another, each of one condition.
    html
        Also write a page with plots here.
    export
        Also write each row's answers here, as CSV.
    """
    from scheduler.evaluation.ablation import read_steps
    from scheduler.evaluation.comparison import evaluate
    from scheduler.reports import evaluation, page, terminal
    from scheduler.rows import write_rows

    inputs = [path.resolve() for path in (file, variants, Path(options.question or "")) if path]
    if any(path and path.resolve() in inputs for path in (html, export)):
        raise invalid("--html and --export must not name a file that is read.")
    with _study(file, options) as study:
        layouts = list(study.answerer.settings.every_format)
        steps = read_steps(variants, study.dataset.question, layouts) if variants else []
        result = evaluate(study, steps, options.threshold, options.lesson)
    table = result.pop("table")
    if options.as_json:
        print_json(result)
    else:
        terminal.print_sections(evaluation.sections(result))
    if html:
        sections = evaluation.sections(result, with_plots=True)
        page.write_page(html, "Is the judge worth loading?", file.name, sections)
    if export:
        write_rows(export, table)


def teach(
    file: Path | None = None,
    /,
    *,
    options: Common = DEFAULTS,
    no_head: Flag = False,
    list_lessons: Annotated[Flag, Parameter(name="--list")] = False,
    remove: str | None = None,
) -> None:
    """Fit a lesson for a question, which the daemon then uses. Or list or remove lessons.

    Parameters
    ----------
    file
        JSON Lines, CSV or TSV.
    no_head
        Only calibrate: fit no head on the generator's hidden states.
    list_lessons
        List the lessons.
    remove
        Remove the lesson of this name.
    """
    from scheduler.reports import lessons

    if [bool(file), list_lessons, bool(remove)].count(True) != 1:
        raise invalid("Give one of a file, --list and --remove.")
    if file:
        result, describe = _teach(file, options, not no_head), lessons.taught
    elif remove:
        result = connect(options.config).request("DELETE", f"{LESSONS}/{quote(remove, safe='')}")
        describe = lessons.removed
    else:
        result, describe = connect(options.config).request("GET", LESSONS), lessons.listed
    show(result, options.as_json, "\n".join(describe(result)))


def _teach(file: Path, options: Common, with_head: bool) -> dict[str, object]:
    from scheduler.evaluation import hosted, teaching
    from scheduler.judging.lessons import NAME

    if options.yardstick and hosted.is_hosted(options.yardstick):
        raise invalid(teaching.NO_HOSTED_YARDSTICK)
    if options.lesson and not re.fullmatch(NAME, options.lesson.lower()):
        raise invalid("A lesson's name is up to 64 letters, digits, dots and dashes.")
    with _study(file, options) as study:
        # With the question's hash in it, one file can teach several without one replacing another.
        asked = hashlib.sha256(study.dataset.question.model_dump_json().encode()).hexdigest()[:6]
        name = options.lesson or "-".join([*re.findall("[a-z0-9]+", file.stem.lower()[:40]), asked])
        return teaching.teach(study, name.lower(), options.threshold, with_head)
