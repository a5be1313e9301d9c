"""`eval`: the generator's written answer, its read, the judge and `auto`, on the same rows."""

import zlib
from dataclasses import asdict
from urllib.parse import quote

import numpy as np

from scheduler.aliases import Json
from scheduler.evaluation import ablation, controls, metrics
from scheduler.evaluation.intervals import Interval, bootstrap, gains
from scheduler.evaluation.metrics import Array, Rows
from scheduler.evaluation.passes import Pass
from scheduler.evaluation.study import JUDGE, READ, Study
from scheduler.evaluation.verdict import has_enough, verdict

WRITTEN, TAUGHT, AUTO = "Written", "Taught", "Auto"
THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)
NOISE_ROWS = 150
# Variants are tried on one row in so many, and the verdict rests on the others.
DEVELOPMENT_ONE_IN = 3


def evaluate(
    study: Study, steps: list[ablation.AblationStep], threshold: float | None, lesson: str | None
) -> Json:
    """All of the generator's passes come first, and then the judge's, to spare switches."""
    answerer, dataset = study.answerer, study.dataset
    lesson, is_flattered = _lesson(study, lesson)
    passes = {READ: study.count(READ, study.read(answerer.generator, READ), is_needed=True)}
    again = {READ: _read_again(study, answerer.generator)}
    passes[WRITTEN] = study.count(
        WRITTEN, answerer.write(dataset.examples, dataset.question, WRITTEN)
    )
    if lesson:
        passes[TAUGHT] = study.count(TAUGHT, study.read(answerer.generator, TAUGHT, lesson=lesson))
    development = _development_rows(study) if steps else np.array([], dtype=np.intp)
    varied = ablation.run_steps(study, steps, development)
    passes[JUDGE] = study.read_judge()
    if answerer.judge and passes[JUDGE]:
        again[JUDGE] = _read_again(study, answerer.judge)
        passes[AUTO] = study.count(AUTO, study.read("auto", AUTO, lesson=lesson or False))
    counted = {
        name: done for name in (WRITTEN, READ, TAUGHT, JUDGE, AUTO) if (done := passes.get(name))
    }

    rows, targets, groups = study.usable()
    is_held_out, tried = ~np.isin(rows, development), None
    if steps:
        places = np.searchsorted(development, rows[~is_held_out])
        for part in (is_held_out, ~is_held_out):
            study.check_classes(targets[part])
        truth = study.scale.truth(targets[~is_held_out])
        tried = ablation.compare_steps(
            study.scale, steps, varied, places, truth, groups[~is_held_out]
        )
    rows, targets, groups = rows[is_held_out], targets[is_held_out], groups[is_held_out]
    thresholds = sorted({*THRESHOLDS, 0.5 if threshold is None else threshold})
    rival = TAUGHT if TAUGHT in counted and not is_flattered else READ
    result = _compare(study, counted, rival, rows, targets, groups, threshold, thresholds)
    result["noise"] = _noise(study, counted, again, thresholds)
    return result | {"ablation": tried and {"rows": len(places), "steps": tried}, "lesson": lesson}


def _lesson(study: Study, named: str | None) -> tuple[str | None, bool]:
    """The one that a request with this question would use, and whether these rows taught it."""
    question, known = study.dataset.question.model_dump(), study.answerer.lessons()
    own = [one for one in known if one["question"] == question and not one["is_family"]]
    if not named and (study.dataset.is_family or not own):
        return None, False
    name = named or max(own, key=lambda one: one["taught_at_s"])["name"]
    taught = study.answerer.client.request("GET", f"/hotseat/lessons/{quote(name, safe='')}")
    [listed] = [one for one in known if one["name"] == taught["name"]]
    if study.answerer.generator in listed["stale_for"]:
        study.notes.append(f"The lesson {name} is stale, so it was not used.")
        return None, False
    if seen := len(set(taught["rows"]) & {one.digest() for one in study.dataset.examples}):
        study.notes.append(
            f"{seen} of these rows taught the lesson {name}, so its figures here are flattered. "
            "The verdict does not rest on them."
        )
    return taught["name"], bool(seen)


def _read_again(study: Study, model: str) -> Pass:
    examples = study.dataset.examples[:NOISE_ROWS]
    return study.answerer.read(model, examples, study.dataset.question, "The same read again")


def _development_rows(study: Study) -> Rows:
    """By a hash of the group, so that a row stays on its side as the file grows."""
    hashes = (zlib.crc32(example.group.encode()) for example in study.dataset.examples)
    return np.flatnonzero([number % DEVELOPMENT_ONE_IN == 0 for number in hashes])


def _compare(
    study: Study,
    passes: dict[str, Pass],
    rival: str,
    rows: Rows,
    targets: Array,
    groups: Rows,
    threshold: float | None,
    thresholds: list[float],
) -> Json:
    scale, truth = study.scale, study.scale.truth(targets)
    answers = {name: done.of("probabilities", rows) for name, done in passes.items()}
    examples = [study.dataset.examples[row] for row in rows]
    merits = {name: scale.merits(found, truth) for name, found in answers.items()}
    overlap = controls.word_overlap(scale, examples, truth)
    others = [name for name in answers if name != READ]
    pairs = {name: (merits[name], merits[READ]) for name in others}
    pairs["overlap"] = overlap, merits[READ]
    if JUDGE in merits:
        pairs["verdict"] = merits[JUDGE], merits[rival]
    if AUTO in merits:
        pairs["auto"] = merits[AUTO], merits[JUDGE]
    better = dict(zip(pairs, gains(scale, list(pairs.values()), truth, groups), strict=True))
    losses = _loss_differences(study, answers, others, targets, groups)
    costs = _costs(study)
    systems: dict[str, Json] = {}
    for name, found in answers.items():
        tried = [] if scale.is_choice else [0.5] if name == WRITTEN else thresholds
        gain = {"quality": asdict(better[name]), **losses[name]} if name in others else None
        systems[name] = {
            **metrics.summary(scale, found, targets, 0.5 if threshold is None else threshold),
            "seconds": float(passes[name].of("seconds", rows).mean()),
            "against_read": gain,
            "thresholds": [metrics.at_threshold(scale, found, truth, one) for one in tried],
        }
    if AUTO in systems:
        share = float(passes[AUTO].of("by_judge", rows).mean())
        switching_s = 0 if costs["fit_together"] else share * costs["round_trip_s"]
        systems[AUTO] |= {
            "judge_share": share,
            "seconds_with_switches": systems[AUTO]["seconds"] + switching_s,
            "against_judge": asdict(better["auto"]),
        }
    if WRITTEN in passes and (unclear := int(passes[WRITTEN].of("is_unclear", rows).sum())):
        study.notes.append(f"{unclear} written answers held no label, and count as undecided.")
    chance = controls.shuffled(scale, answers[READ], truth)
    enough = has_enough(scale, truth, groups)
    return {
        "question": study.dataset.question.model_dump(exclude_none=True),
        "measure": scale.measure,
        "rows": len(rows),
        "groups": len(set(groups.tolist())),
        "margin": study.margin,
        "verdict": verdict(study, systems, better.get("verdict"), rival == TAUGHT, chance, enough),
        "systems": systems,
        "controls": {
            "shuffled_labels": asdict(chance),
            "word_overlap": asdict(better["overlap"])
            | {"quality": systems[READ]["quality"] + better["overlap"].value},
        },
        "costs": costs,
        "notes": study.notes,
        "table": [
            {"line": one.line, "id": one.id, "state": one.state}
            | {
                name: _cell(study, found[at])
                for name, found in ({"label": targets} | answers).items()
            }
            for at, one in enumerate(examples)
        ],
    }


def _cell(study: Study, probabilities: Array) -> float | str:
    if study.scale.is_choice:
        return study.dataset.question.options()[int(probabilities.argmax())][0]
    return float(study.scale.score(probabilities[None])[0])


def _loss_differences(
    study: Study, answers: dict[str, Array], others: list[str], targets: Array, groups: Rows
) -> dict[str, Json]:
    scale, truth = study.scale, study.scale.truth(targets)
    losses = {
        name: np.array([scale.errors(found, targets), scale.squared_errors(found, truth)])
        for name, found in answers.items()
    }
    if not others:
        return {}
    differences = np.concatenate([losses[name] - losses[READ] for name in others])
    found: list[Interval] = bootstrap(lambda rows: differences[:, rows].mean(axis=1), groups)
    return {
        name: {"mean_error": asdict(error), "brier": asdict(brier)}
        for name, error, brier in zip(others, found[::2], found[1::2], strict=True)
    }


def _costs(study: Study) -> Json:
    answerer, status = study.answerer, study.answerer.client.status()
    models: Json = {}
    for role, name in (("generator", answerer.generator), ("judge", answerer.judge)):
        if name:
            own = status["models"][name]
            times = {key: (own["costs"] or {}).get(key) or 0 for key in ("load_s", "unload_s")}
            models[role] = {"model": name, "footprint_bytes": own["needed_bytes"], **times}
    round_trip_s = sum(one["load_s"] + one["unload_s"] for one in models.values())
    return {"models": models, "round_trip_s": round_trip_s, "fit_together": status["fit_together"]}


def _noise(
    study: Study, passes: dict[str, Pass], again: dict[str, Pass], thresholds: list[float]
) -> Json:
    found = {}
    for name, second in again.items():
        rows = np.flatnonzero(second.answered & passes[name].answered[: len(second.answers)])
        if len(rows):
            both = (done.of("probabilities", rows) for done in (passes[name], second))
            found[name] = controls.noise(study.scale, next(both), next(both), thresholds)
    return found
