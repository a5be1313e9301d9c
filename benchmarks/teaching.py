"""What `teach` gains on held-out rows, and whether the statistics keep their promises."""

import time
from base64 import b64decode
from statistics import mean

import numpy as np
from scipy import stats

from benchmarks import public, systems
from benchmarks.command_line import run_figures
from scheduler.evaluation import heads, intervals
from scheduler.evaluation.answerer import probabilities_of
from scheduler.evaluation.dataset import as_question
from scheduler.evaluation.labels import Labels
from scheduler.evaluation.metrics import Scale
from tests.support.daemons import chat

YES_NO = Scale(as_question(public.SPAM))


def held_out(daemon, rows, question, model, is_an_agent, **options):
    """The quality, the mean seconds through the socket, and the share that the judge answered."""
    scale, asked = Scale(as_question(question)), as_question(question).model_dump()

    def ask(row):
        own = asked | {"instructions": row.get("instructions", asked["instructions"])}
        request = {
            "model": model,
            "state": row["state"],
            "questions": {"q": own},
            "hotseat": options,
        }
        began_s = time.perf_counter()
        answer = daemon.client.judge(request)["answers"]["q"]
        seconds = time.perf_counter() - began_s
        if is_an_agent:  # which writes between judgments, and so pays for the generator's return
            seconds += daemon.client.chat(chat(max_tokens=1))["hotseat"]["load_s"]
        return probabilities_of(answer, asked), seconds, answer["hotseat"]["route"] == "judge"

    ask(rows[-1] | {"state": "The first loads the model."})
    found, seconds, by_judge = zip(*map(ask, rows), strict=True)
    truth = scale.truth(np.array([Labels(scale.question).target(row["label"]) for row in rows]))
    quality = scale.quality(np.array(found), truth)
    return (
        f"{scale.measure} {quality:.3f}, {mean(seconds):.3f} s, {mean(by_judge):.0%} by the judge"
    )


def taught_and_not(rows, question, teaching, testing, *options, **roles):
    with systems.fresh(**roles) as system:
        daemon, tested = system.daemon, rows[teaching : teaching + testing]
        result, status = (
            public.teach(daemon, rows[:teaching], question, *options),
            daemon.client.status(),
        )
        print(f"{teaching} rows taught, {testing} held out; routing {result['routing']}")
        if head := result["head"]:
            print(
                f"head on layer {head['layer']} of {head['layers']}, adopted: {head['is_adopted']}"
            )
        has_judge = bool(status["judge"])
        for title, model, lesson in (
            ("plain read", status["generator"], False),
            ("judge", status["judge"], status["judge"] and "taught"),
            ("taught auto", "auto", "taught"),
        ):
            if model:
                found = held_out(daemon, tested, question, model, has_judge, lesson=lesson)
                print(f"{title}: {found}", flush=True)


def spam(sms):
    taught_and_not(public.sms(sms), public.SPAM, 200, 300, judge=None)


def passages(boolq):
    taught_and_not(public.shuffled(public.boolq(boolq), 0), "(own)", 150, 150, judge=None)


def intents(banking):
    """On the smaller model, as a plain read of 77 options takes four prompts."""
    taught_and_not(*public.banking(banking), 300, 100, generator="judge", judge=None)


def coverage():
    """Two correlated systems whose true AUCs are known, on rows alone and in groups."""
    rng, separations, trials = np.random.default_rng(0), np.array([1.4, 1.0]), 400
    true_gain = np.subtract(*stats.norm.cdf(separations / np.sqrt(2)))
    for groups, each, true_share in ((60, 1, 0.5), (200, 1, 0.15), (40, 5, 0.5)):
        covered, numbers = 0, np.repeat(np.arange(groups), each)
        for _ in range(trials):
            truth = rng.permutation(np.arange(groups) < true_share * groups).astype(int)[numbers]
            shared, of_group, own = (
                rng.normal(size=shape) for shape in (len(truth), (2, groups), (2, len(truth)))
            )
            merits = separations[:, None] * truth + (shared + of_group[:, numbers] + own) / np.sqrt(
                3
            )
            [gain] = intervals.gains(YES_NO, [tuple(merits)], truth, numbers)
            covered += gain.low <= true_gain <= gain.high
        print(
            f"{groups} groups of {each}, {true_share:.0%} true: {covered / trials:.1%} of {trials}"
        )


def shuffled_labels(sms):
    """Real hidden states, with labels that have nothing to do with them."""
    rows, rng, trials = public.sms(sms)[:200], np.random.default_rng(0), 200
    request = {"model": "generator", "questions": {"q": YES_NO.question.model_dump()}}
    with systems.fresh() as system:
        replies = (
            system.daemon.client.judge(
                request | {"state": row["state"], "hotseat": {"hidden": True}}
            )
            for row in rows
        )
        answers = [reply["answers"]["q"] for reply in replies]
    shown = [answer["hotseat"]["hidden"]["states"] for answer in answers]
    states = {
        int(layer): np.array([np.frombuffer(b64decode(one[layer]), "<f4") for one in shown])
        for layer in shown[0]
    }
    plain = np.array([[answer["noul"], 1 - answer["noul"]] for answer in answers])
    targets = np.array([[row["label"], not row["label"]] for row in rows], dtype=float)
    adopted = sum(
        heads.try_head(
            YES_NO, states, plain, rng.permutation(targets), np.arange(200), 0.02
        ).is_adopted
        for _ in range(trials)
    )
    print(f"heads adopted: {adopted} of {trials}")


def better_judge(banking):
    """A topic that the larger model can tell, as the judge of the smaller. No head is fitted."""
    rows = [row | {"label": "exchange" in row["label"]} for row in public.banking(banking)[0]]
    about, others = ([row for row in rows if row["label"] is label] for label in (True, False))
    rows, roles = (
        public.shuffled(about + others[: len(about)], 0),
        {"generator": "judge", "judge": "generator"},
    )
    taught_and_not(rows, "Is this about currency exchange?", 200, 200, "--no-head", **roles)


if __name__ == "__main__":
    figures = (spam, passages, intents, better_judge, coverage, shuffled_labels)
    run_figures(__doc__, figures, **public.PATHS)
