import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from scheduler.evaluation import fitting, heads, intervals, metrics, routing
from scheduler.evaluation.metrics import Scale
from scheduler.evaluation.verdict import Worth, worth
from scheduler.judging.questions import ChoiceQuestion, ScoreQuestion, YesNoQuestion

YES_NO = Scale(YesNoQuestion(instructions="?"))


def pair(shares):
    return np.column_stack([shares, 1 - np.asarray(shares)]).astype(float)


def reads(rng, truth, separation):
    return pair(special.expit(rng.normal(separation * (truth - 0.5), 1)))


def test_the_figures_agree_with_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=300)
    found = reads(rng, truth, 1).round(2).clip(0.011, 0.989) + np.array([0.001, -0.001])  # ties
    scores = found[:, 0]
    summary = metrics.summary(YES_NO, found, pair(truth), 0.4)
    assert intervals.qualities(YES_NO, scores[None], truth) == pytest.approx([summary["quality"]])
    assert summary["quality"] == reference.roc_auc_score(truth, scores)
    assert summary["brier"] == pytest.approx(reference.brier_score_loss(truth, scores))
    assert summary["mean_error"] == pytest.approx(reference.mean_absolute_error(truth, scores))
    observed, stated = calibration_curve(truth, scores, n_bins=10)
    counts = [count for count in np.histogram(scores, 10, (0, 1))[0] if count]
    gaps = np.abs(observed - stated)
    assert summary["calibration_error"] == pytest.approx(np.average(gaps, weights=counts))
    at = metrics.at_threshold(YES_NO, found, truth, 0.4)
    assert at["precision"] == pytest.approx(reference.precision_score(truth, scores >= 0.4))
    assert at["recall"] == pytest.approx(reference.recall_score(truth, scores >= 0.4))
    bound = stats.beta.ppf(0.95, at["lost"] + 1, truth.sum() - at["lost"])
    assert at["lost_at_most"] == pytest.approx(bound)


def test_a_score_ranks_by_expected_level_and_a_choice_counts_right_answers():
    levels = Scale(ScoreQuestion(criteria=["a", "b", "c"]), at_least=1)
    found = np.array([[0.6, 0.0, 0.4], [0.4, 0.6, 0.0]])
    assert levels.score(found) == pytest.approx([0.4, 0.3]) and list(levels.truth(found)) == [0, 1]
    choice = Scale(ChoiceQuestion(criteria=dict.fromkeys("xyz")))
    summary = metrics.summary(choice, found, np.eye(3)[[0, 2]], 0.5)
    assert summary["quality"] == 0.5
    assert summary["brier"] == pytest.approx(
        reference.brier_score_loss([0, 2], found, labels=[0, 1, 2])
    )


def test_rows_that_share_a_group_are_drawn_together():
    rng = np.random.default_rng(1)
    truth = rng.integers(2, size=60)
    merits = [np.repeat(reads(rng, truth, gap)[:, 0], 9) for gap in (2, 1)]

    def width(groups):
        [gain] = intervals.gains(YES_NO, [tuple(merits)], np.repeat(truth, 9), groups)
        return gain.high - gain.low

    assert width(np.repeat(np.arange(60), 9)) / width(np.arange(540)) == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        ((0.06, 0.01, 0.11), Worth.YES),
        ((-0.01, -0.03, 0.015), Worth.NO),
        ((0.05, -0.01, 0.11), Worth.UNKNOWN),
        ((0.015, 0.005, 0.025), Worth.UNKNOWN),
    ],
)
def test_the_verdict_against_the_margin(gain, expected):
    assert worth(intervals.Interval(*gain), 0.02) is expected


def test_calibration_brings_two_scales_onto_one():
    rng = np.random.default_rng(2)
    log_odds = rng.normal(-1, 2, 3000)
    targets = pair(rng.random(3000) < special.expit(log_odds))
    for slope, offset in ((0.1, 3), (3, -6)):
        raw = pair(special.expit(slope * log_odds + offset))
        calibrated = fitting.calibrator(raw, targets)(raw)[:, 0]
        assert np.abs(calibrated - special.expit(log_odds)).mean() < 0.02


def test_a_better_judge_gets_the_smallest_share_that_will_do_and_an_equal_one_none():
    rng = np.random.default_rng(3)
    truth, groups = rng.integers(2, size=1000), np.arange(1000)
    free, equal, better = (
        fitting.calibrator(raw, pair(truth))(raw)
        for raw in (reads(rng, truth, gap) for gap in (1.5, 1.5, 2.5))
    )
    plan = routing.plan(YES_NO, free, better, truth, groups, 0.5, 0.02)
    margins, wanted = np.abs(special.logit(free[:, 0])), YES_NO.quality(better, truth) - 0.02

    def quality(share):
        sent = margins <= np.quantile(margins, share, method="higher")
        return YES_NO.quality(np.where(sent[:, None], better, free), truth)

    assert plan.asks_judge and 0 < plan.judge_share < 0.8
    assert quality(plan.judge_share - 0.012) < wanted <= plan.quality
    assert not routing.plan(YES_NO, free, equal, truth, groups, 0.5, 0.02).asks_judge


def test_a_head_stops_at_the_first_layer_that_knows_and_shuffled_labels_yield_none():
    rng = np.random.default_rng(4)
    truth = (rng.random(200) < 0.3).astype(int)
    states = {
        layer: rng.normal(size=(200, 40)) + truth[:, None] * (layer > 1) for layer in (1, 2, 3)
    }
    plain, groups = reads(rng, truth, 0.5), np.arange(200)
    trial = heads.try_head(YES_NO, states, plain, pair(truth), groups, 0.02)
    assert (trial.layer, trial.is_adopted, trial.checking_rows) == (2, True, 80)
    assert not heads.try_head(
        YES_NO, states, reads(rng, truth, 9), pair(truth), groups, 0.02
    ).is_adopted
    for _ in range(5):
        wrong = pair(rng.permutation(truth))
        assert not heads.try_head(YES_NO, states, plain, wrong, groups, 0.02).is_adopted
