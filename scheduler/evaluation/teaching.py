"""`teach`: fits a lesson, and gives it to the daemon."""

import time
from base64 import b64decode
from dataclasses import asdict

import numpy as np

from scheduler.aliases import Json
from scheduler.core.models import ModelKind
from scheduler.engines.table import ENGINES
from scheduler.engines.work import Head
from scheduler.errors import invalid
from scheduler.evaluation import fitting, heads, routing
from scheduler.evaluation.metrics import Array, Rows
from scheduler.evaluation.passes import Pass
from scheduler.evaluation.study import READ, Study
from scheduler.evaluation.verdict import LEAST_GROUPS, LEAST_OF_A_CLASS, has_enough
from scheduler.judging.lessons import Lesson, ModelFit

NO_HOSTED_YARDSTICK = "`teach` takes no hosted yardstick: some forbid training on their answers."
MOST_ROWS_FOR_A_HEAD = 10_000  # their hidden states are held in memory


def teach(study: Study, name: str, threshold: float | None, with_head: bool) -> Json:
    answerer, scale, dataset = study.answerer, study.scale, study.dataset
    if answerer.models.get(study.yardstick or "", {}).get("kind") == ModelKind.REMOTE:
        raise invalid(NO_HOSTED_YARDSTICK)
    if with_head and len(dataset.examples) > MOST_ROWS_FOR_A_HEAD:
        raise invalid(
            f"A head takes {MOST_ROWS_FOR_A_HEAD} rows at most. Sample, or use --no-head."
        )
    if dataset.targets:
        groups = np.unique([one.group for one in dataset.examples], return_inverse=True)[1]
        _check_enough(study, np.array(dataset.targets), groups)
    traits = ENGINES[answerer.models[answerer.generator]["engine"]]
    hidden = {"hidden": True} if with_head and traits.shows_hidden else {}
    read = study.read(answerer.generator, READ, **hidden)
    study.count(READ, read, is_needed=True)
    judged = study.read_judge()
    rows, targets, groups = study.usable()
    _check_enough(study, targets, groups)
    truth, plain = scale.truth(targets), read.of("probabilities", rows)

    def unseen(fit: fitting.Fitter, inputs: Array) -> Array:
        return fitting.out_of_fold(fit, inputs, targets, truth, groups)

    layers, states = _states(read, rows)
    trial = heads.try_head(scale, states, plain, targets, groups, study.margin) if states else None
    head, source = None, plain
    if trial and trial.is_adopted:
        weights, offsets = fitting.fit_head(states[trial.layer], targets)
        head = Head(trial.layer, layers, weights.astype("<f4").tobytes(), tuple(offsets))
        source = unseen(fitting.head_predictor, states[trial.layer])
    free = unseen(fitting.calibrator, source)
    threshold = routing.best_threshold(scale, free, truth) if threshold is None else threshold
    plan = judge = None
    if judged and answerer.judge:
        asked = unseen(fitting.calibrator, judges := judged.of("probabilities", rows))
        plan = routing.plan(scale, free, asked, truth, groups, threshold, study.margin)
        judge = _fitted(study, answerer.judge, judges, targets, None)
    taught = Lesson(
        version=1,
        name=name,
        taught_at_s=time.time(),
        question=dataset.question,
        is_family=dataset.is_family,
        threshold=threshold,
        at_least=scale.at_least,
        close_log_odds=plan.close_log_odds if plan else 0,
        asks_judge=bool(plan and plan.asks_judge),
        judge_is_no_worse=bool(plan and plan.judge_is_no_worse),
        generator=_fitted(study, answerer.generator, source, targets, head),
        judge=judge,
        rows=tuple(dataset.examples[row].digest() for row in rows),
    )
    stored = answerer.client.request("POST", "/hotseat/lessons", taught.model_dump(mode="json"))
    if hidden:  # a hidden state is as good as the row's text
        answerer.store.forget(read.keys)
    return {
        "lesson": stored,
        "measure": scale.measure,
        "untaught_quality": scale.quality(plain, truth),
        "taught_quality": scale.quality(free, truth),
        "head": trial and asdict(trial) | {"layers": layers},
        "routing": plan and asdict(plan),
        "notes": study.notes,
    }


def _check_enough(study: Study, targets: Array, groups: Rows) -> None:
    if not has_enough(study.scale, study.scale.truth(targets), groups):
        raise invalid(
            f"Too few rows to teach with: that takes {LEAST_GROUPS} different ones, and "
            f"{LEAST_OF_A_CLASS} of each outcome."
        )


def _states(read: Pass, rows: Rows) -> tuple[int, dict[int, Array]]:
    """The model's depth, and the rows' hidden states by layer."""
    hidden = [read.answers[row]["hidden"] for row in rows]
    if not all(hidden):
        return 0, {}
    return hidden[0]["layers"], {
        int(layer): np.array(
            [np.frombuffer(b64decode(one["states"][layer]), "<f4") for one in hidden]
        )
        for layer in hidden[0]["states"]
    }


def _fitted(study: Study, model: str, source: Array, targets: Array, head: Head | None) -> ModelFit:
    known = study.answerer.models[model]
    return ModelFit(
        model=model,
        fingerprint=known["fingerprint"],
        prompt_digest=known["prompt_digest"],
        calibration=fitting.fit_calibration(source, targets),
        head=head,
    )
