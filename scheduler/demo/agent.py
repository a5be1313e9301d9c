"""The demo's agent: it sorts a feed of posts, and writes a note after each round."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track

from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.demo.standins import LARGER, SMALLER, standin
from scheduler.launch import launch, write_settings

# The larger stand-in judges, as the smaller one can do no more than rule a post out.
GENERATOR, JUDGE = "SmolLM2-135M", "SmolLM2-360M"
QUESTION = "Is this about cooking?"
THRESHOLDS = {GENERATOR: 0.58, JUDGE: 0.5}
# Written for the demo, and chosen so that the stand-ins can cope. Model-labelled.
ROUNDS = (
    (
        ("A bank raised its interest rates again.", False),
        ("Chop the onions and fry them in butter.", True),
        ("The tennis champion won the final in straight sets.", False),
    ),
    (
        ("The coach named his squad for the rugby World Cup.", False),
        ("The basketball team lost in overtime.", False),
        ("Parliament passed a new law on housing rents.", False),
    ),
    (
        ("Bake the cake for forty minutes.", True),
        ("Astronomers found water vapour on a distant planet.", False),
        ("Simmer the soup and season it with salt.", True),
    ),
)
SYSTEM_PROMPT = (
    "You keep a notebook for a person who follows a busy feed of posts. They have little time, so "
    "each note is one short, plain sentence. Say what the post is about. Do not give an opinion, "
    "do not add facts that the post does not state, and do not greet the reader. Never write a "
    "list, a heading or a question. If the post names a place, a person or a dish, keep that name."
)


def run_demo() -> Json:
    models = {GENERATOR: standin(SMALLER), JUDGE: standin(LARGER)}
    settings = {
        "generator": GENERATOR,
        "judge": JUDGE,
        "memory": {"residency": "one"},
        "models": {name: {"source": path, "context": 1024} for name, path in models.items()},
    }
    with (
        tempfile.TemporaryDirectory(prefix="hotseat-") as folder,
        launch(write_settings(Path(folder), settings)) as daemon,
    ):
        shown = track(ROUNDS, "Running the agent", console=Console(stderr=True), transient=True)
        rounds = [_round(daemon.client, posts) for posts in shown]
        status = daemon.client.status()
    return {
        "note": "These models are small stand-ins for a real generator and judge.",
        "question": QUESTION,
        "thresholds": THRESHOLDS,
        "rounds": rounds,
        "status": status,
    }


def _round(client: Client, posts: tuple[tuple[str, bool], ...]) -> Json:
    with ThreadPoolExecutor() as together:
        judgments = list(together.map(partial(_judge, client), posts))
    best = max(judgments, key=lambda judgment: judgment["reply"]["answers"]["fits"]["noul"])
    messages = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": f"Summarise this post: {best['post']}"},
    ]
    note = client.chat({"messages": messages, "temperature": 0, "max_tokens": 24, "stop": "."})
    return {"judgments": judgments, "note": note}


def _judge(client: Client, post: tuple[str, bool]) -> Json:
    text, label = post
    questions = {"fits": {"type": "noul", "instructions": QUESTION}}
    reply = client.judge(
        {"state": text, "questions": questions, "hotseat": {"threshold": THRESHOLDS}}
    )
    return {"post": text, "label": label, "reply": reply}
