"""Public data sets as labelled rows, and `hotseat teach` on such rows."""

import json
import random

from scheduler.rows import read_rows
from tests.support.daemons import command

PATHS = {
    "sms": "the SMS Spam Collection, tab-separated",
    "boolq": "BoolQ's development set, as JSON Lines",
    "banking": "Banking77's test.csv",
}
SPAM = "Is this message spam?"


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def shuffled(rows, seed):
    """With no text twice, so that no held-out row was also taught."""
    distinct = list({row["state"]: row for row in rows}.values())
    return random.Random(seed).sample(distinct, len(distinct))


def sms(path, seed=0):
    rows = (row.values for row in read_rows(path, "state", ["label", "state"]))
    return shuffled(
        ({"state": one["state"], "label": one["label"] == "spam"} for one in rows), seed
    )


def boolq(path):
    return [
        {"state": row["passage"], "instructions": f"{row['question']}?", "label": row["answer"]}
        for row in rows_of(path)
    ]


def banking(path):
    """The rows, and their question."""
    rows = [
        {"state": row.values["text"], "label": row.values["category"]}
        for row in read_rows(path, "text")
    ]
    intents = dict.fromkeys(sorted(row["label"] for row in rows))
    question = {"type": "choice", "instructions": "What is this about?", "criteria": intents}
    return shuffled(rows, 0), question


def on_rows(daemon, name, rows, question, *options):
    file, asked = (daemon.config.with_name(file) for file in ("rows.jsonl", "question.json"))
    file.write_text("\n".join(map(json.dumps, rows)))
    asked.write_text(json.dumps(question))
    line = (name, file, "--question", asked, "--json", *options)
    done = command(daemon.config, *line, within_s=None)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def teach(daemon, rows, question, *options):
    return on_rows(daemon, "teach", rows, question, "--lesson", "taught", *options)
