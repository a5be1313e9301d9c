"""`hotseat generate`."""

import sys
from itertools import chain
from pathlib import Path

from scheduler.cli.common import AsJson, Config, Text, connect, given, print_json, standard_input
from scheduler.core.tasks import Priority
from scheduler.files import read_json


def generate(
    prompt: str | None = None,
    /,
    *,
    system: Text = None,
    model: str = "auto",
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    schema: Path | None = None,
    priority: Priority | None = None,
    deadline: float | None = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Write text, printing it as it comes.

    Parameters
    ----------
    prompt
        What to ask. Read from standard input if left out.
    system
        The system prompt.
    model
        A model of the settings; `auto` is the generator.
    schema
        A file with a JSON schema that the text must follow.
    deadline
        Give up after this many seconds.
    """
    from scheduler.cli.progress import waiting

    prompt = standard_input("Give a prompt, or pipe one in.") if prompt is None else prompt
    messages = [{"role": "system", "content": system}] if system else []
    json_schema = schema and {"schema": read_json(schema)}
    request = given(
        model=model,
        messages=[*messages, {"role": "user", "content": prompt}],
        max_tokens=max_tokens,
        temperature=temperature,
        seed=seed,
        reasoning_effort="none",
        response_format=json_schema and {"type": "json_schema", "json_schema": json_schema},
        hotseat=given(priority=priority, deadline_s=deadline, plain_text=True),
    )
    client = connect(config)
    chunks = client.stream_chat(request)
    with waiting(client):
        first = client.chat(request) if as_json else next(chunks)
    if as_json:
        return print_json(first)
    for chunk in chain([first], chunks):
        choice = chunk["choices"][0]
        print(choice["delta"].get("content", ""), end="", flush=True)
    print()
    if choice["finish_reason"] == "length":
        print("hotseat: the text ended at the limit on its length.", file=sys.stderr)
    return None
