"""Each workload takes a system and a seed, and returns seconds. Every input is new text."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from sklearn.metrics import roc_auc_score

from benchmarks import public
from benchmarks.systems import Hotseat
from tests.support.prose import prose

QUESTION = "Is the post about the domain?"
NOTE_WORDS, REPLY_WORDS = 355, 1245  # about 400 and 1,400 tokens


def timed(call, *arguments, **options):
    began_s = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - began_s


def judgment(system, model, seed, number, **options):
    state = {"domain": prose(100, f"domain {seed}"), "post": prose(50, f"{seed} {number}")}
    system.judge(model, state, [QUESTION], **options)


def write(system, words, seed, number, tokens=16):
    post = prose(50, f"{seed} {words} {number}")
    system.write(prose(words, f"system {words} {seed}"), f"Continue this story: {post}", tokens)


def one_judgment(system, seed):
    times_s = [timed(judgment, system, "generator", seed, number) for number in range(22)]
    return median(times_s[2:])


def many_questions(system, seed):
    judgment(system, "generator", seed, "load")
    questions = [f"Is it true that {prose(11, f'{seed} {n}').lower()[:-1]}?" for n in range(54)]
    return timed(system.judge, "generator", prose(400, f"state {seed}"), questions)


def agent_loop(system, seed, judge, tokens=16, rounds=3):
    """Seconds a round, after two rounds."""

    def one_round(number):
        judgment(system, judge, seed, number)
        write(system, NOTE_WORDS, seed, number, tokens)
        write(system, REPLY_WORDS, seed, number, tokens)

    return sum([timed(one_round, number) for number in range(2 + rounds)][2:]) / rounds


def sweep(system, seed):
    def judgments():
        for number in range(60):
            judgment(system, "judge", seed, number, priority="background")

    def replies():
        for number in range(5):
            time.sleep(1)
            write(system, REPLY_WORDS, seed, number)

    def both():
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda client: client(), [judgments, replies]))

    write(system, REPLY_WORDS, seed, "the agent was already running")
    return timed(both)


def urgent_judgment(system, seed):
    """The median of three, each sent 1 s into a cold prompt."""
    for number in range(2):
        judgment(system, "generator", seed, f"earlier {number}")
    times_s = []
    for number in range(3):
        with ThreadPoolExecutor() as pool:
            long = pool.submit(write, system, REPLY_WORDS, f"{seed} cold {number}", 0)
            time.sleep(1)
            times_s.append(
                timed(judgment, system, "generator", seed, number, priority="interactive")
            )
            long.result()
    return median(times_s)


def long_generation(system, seed):
    write(system, NOTE_WORDS, seed, "load")
    return timed(write, system, NOTE_WORDS, seed, 0, tokens=256)


def after_restart(system, seed, with_start=False):
    """The agent was running before. Timed from the server's start, or from when it answers."""
    write(system, REPLY_WORDS, seed, "before")
    system.close()
    start_s = timed(system.start)
    return timed(write, system, REPLY_WORDS, seed, "after") + start_s * with_start


def taught_judgment(system, seed, sms):
    """The median over 100 held-out messages. hotseat is first taught with 200 others."""
    rows = public.sms(sms, seed)
    if isinstance(system, Hotseat):
        public.teach(system.daemon, rows[:200], public.SPAM)
    system.judge("generator", "The first loads the model.", [public.SPAM])
    system.tokens_in = system.tokens_out = 0
    times_s, shares = [], []
    for row in rows[200:300]:
        times_s.append(
            timed(
                lambda row=row: shares.extend(
                    system.judge("generator", row["state"], [public.SPAM])
                )
            )
        )
    system.note += f"AUC {roc_auc_score([row['label'] for row in rows[200:300]], shares):.3f}"
    return median(times_s)


WORKLOADS = {
    "one-judgment": one_judgment,
    "many-questions": many_questions,
    "loop-generator-only": partial(agent_loop, judge="generator"),
    "loop-two-switches": partial(agent_loop, judge="judge"),
    "loop-two-switches-256-out": partial(agent_loop, judge="judge", tokens=256, rounds=1),
    "sweep": sweep,
    "urgent-judgment": urgent_judgment,
    "long-generation": long_generation,
    "after-restart": after_restart,
    "after-restart-with-start": partial(after_restart, with_start=True),
    "taught-judgment": taught_judgment,
}
FOR_THE_BARE_BINDING = ("one-judgment", "many-questions", "long-generation")
