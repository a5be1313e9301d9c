"""Puts JevBench's easy tier and BoolQ through the official SDK, and counts errors."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx2
from typesafe_sdk import TypeSafeClient, TypeSafeError

from benchmarks import systems
from benchmarks.public import rows_of


def jevbench(path):
    return [(row["state"], row["question"], row["expected"]) for row in rows_of(path)]


def boolq(path):
    return [
        (row["passage"], {"type": "noul", "instructions": f"{row['question']}?"}, row["answer"])
        for row in rows_of(path)[:200]
    ]


def is_right(answer, expected):
    if answer["type"] == "noul":
        return (answer["noul"] >= 0.5) == (str(expected).lower() in ("true", "yes"))
    odds = answer["probabilities"]
    return max(odds, key=odds.get) == str(expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jevbench", type=Path, help="easy.jsonl")
    parser.add_argument("boolq", type=Path, help="the development set, as JSON Lines")
    paths = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, systems.hotseat(Path(folder)) as system:
        transport = httpx2.HTTPTransport(uds=str(system.daemon.socket))
        sdk = TypeSafeClient(api_key="local", base_url="http://localhost", transport=transport)
        for name, rows in (("JevBench", jevbench(paths.jevbench)), ("BoolQ", boolq(paths.boolq))):
            tally, began_s = Counter(errors=0), time.perf_counter()
            for state, question, expected in rows:
                try:
                    reply = sdk.system_one(state=state, questions={"q": question})
                except TypeSafeError:
                    tally["errors"] += 1
                    continue
                tally[reply.model] += 1
                tally["right"] += is_right(reply.raw_http_response.json()["answers"]["q"], expected)
            print(
                f"{name}: {len(rows)} rows in {time.perf_counter() - began_s:.0f} s, {dict(tally)}"
            )


if __name__ == "__main__":
    main()
