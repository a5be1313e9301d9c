"""What `eval` and `teach` share: rows, their labels, and the passes that have been run."""

from dataclasses import dataclass, field

import numpy as np

from scheduler.errors import invalid
from scheduler.evaluation.answerer import RowAnswerer, judgment
from scheduler.evaluation.dataset import Dataset
from scheduler.evaluation.hosted import hosted, is_hosted
from scheduler.evaluation.metrics import Array, Rows, Scale
from scheduler.evaluation.passes import Pass, run_pass

READ, JUDGE = "Read", "Judge"
MOST_NAMED_LINES = 5


@dataclass
class Study:
    """Runs passes over a dataset, and keeps track of the rows that all of them answered."""

    answerer: RowAnswerer
    dataset: Dataset
    scale: Scale
    margin: float
    yardstick: str | None = None
    yardstick_model: str | None = None
    notes: list[str] = field(default_factory=list)
    _passes: list[Pass] = field(default_factory=list)
    _labels: Pass | None = None

    def __post_init__(self) -> None:
        """Whatever can be refused is refused before the first pass."""
        self._hosted = None
        if self.dataset.targets:
            if self.yardstick:
                raise invalid("The file has labels, so it needs no --yardstick.")
            self.check_classes(np.array(self.dataset.targets))
        elif (yardstick := self.yardstick or self.answerer.judge) is None:
            raise invalid(
                "The file has no `label` column, and there is no judge to give labels. Name the "
                "column with --label-column, or a model with --yardstick."
            )
        else:
            self.yardstick = yardstick
            self._hosted = hosted(yardstick, self.yardstick_model) if is_hosted(yardstick) else None
            self.notes.append(f"The file has no labels, so rows are model-labelled by {yardstick}.")

    def read(self, model: str, title: str, **options: object) -> Pass:
        return self.answerer.read(
            model, self.dataset.examples, self.dataset.question, title, **options
        )

    def count(self, title: str, done: Pass, *, is_needed: bool = False) -> Pass | None:
        """Rows that it failed on are left out everywhere. None if it answered too few to count."""
        examples = self.dataset.examples
        failed = [row for row, answered in enumerate(done.answered) if not answered]
        if failed:
            lines = ", ".join(str(examples[row].line) for row in failed[:MOST_NAMED_LINES])
            more = ", ..." * (len(failed) > MOST_NAMED_LINES)
            told = (
                f"{title}: no answer for {len(failed)} of {len(examples)} rows (line {lines}{more})"
            )
            cause = done.answers[failed[0]]["error"]
            if len(failed) > len(examples) / 2:
                if is_needed:
                    raise invalid(f"{told}. {cause}")
                self.notes.append(f"{told}, so it is left out. {cause}")
                return None
            self.notes.append(f"{told}, which are left out. {cause}")
        self._passes.append(done)
        return done

    def read_judge(self) -> Pass | None:
        """Also gets the labels, so that a judge which gives them is loaded once."""
        judge = self.answerer.judge
        read = self.read(judge, JUDGE) if judge else None
        if self._hosted:
            requests = [judgment(one, self.dataset.question) for one in self.dataset.examples]
            self._labels = run_pass(self.answerer.store, self._hosted, requests)
        elif self.yardstick:
            self._labels = (
                read if self.yardstick == judge else self.read(self.yardstick, "Yardstick")
            )
        if self._labels:
            self.count("Yardstick", self._labels, is_needed=True)
        return read if read is None or read is self._labels else self.count(JUDGE, read)

    def usable(self) -> tuple[Rows, Array, Rows]:
        """The rows that every pass answered, with their targets and their groups' numbers."""
        rows = np.flatnonzero(np.all([done.answered for done in self._passes], axis=0))
        if self._labels:
            targets = self._labels.of("probabilities", rows)
        else:
            targets = np.array(self.dataset.targets)[rows]
        self.check_classes(targets)
        numbers: dict[str, int] = {}
        groups = [
            numbers.setdefault(self.dataset.examples[row].group, len(numbers)) for row in rows
        ]
        return rows, targets, np.array(groups)

    def check_classes(self, targets: Array) -> None:
        if len(targets) == 0 or len(np.unique(self.scale.truth(targets))) < 2:
            source = f"{self.yardstick} gave" if self.yardstick else "the file has"
            raise invalid(f"Only one class: {source} the same outcome for every usable row.")
