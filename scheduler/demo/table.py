"""The demo's result on a terminal."""

from rich.table import Table

from scheduler.aliases import Json
from scheduler.reports.answers import printable
from scheduler.reports.status import plain_console, plain_table
from scheduler.units import size

HOW = {"generator": "free read", "judge": "close call: judge"}


def print_demo(result: Json) -> None:
    console, status = plain_console(), result["status"]
    console.print(
        f"Generator {status['generator']}, judge {status['judge']}, one in memory at a time."
    )
    console.print(result["note"])
    console.print(f"\n{result['question']}", style="bold")
    console.print(_work(result["rounds"]))
    console.print("\nWhat the switches cost, as measured", style="bold")
    console.print(_costs(status))
    routes = [
        j["reply"]["hotseat"]["route"] for turn in result["rounds"] for j in turn["judgments"]
    ]
    reused = sum(turn["note"]["hotseat"]["tokens_reused"] for turn in result["rounds"])
    console.print(
        f"\n{routes.count('generator')} judgments were read from the generator for free, and "
        f"{routes.count('judge')} went to the judge. It took {status['loads']} loads, "
        "the first included, and "
        f"the notes reused {reused} tokens that had been computed before."
    )


def _work(rounds: list[Json]) -> Table:
    table = plain_table("Post", "Answer", "P(yes)", "How", "Switching", right=range(4, 5))
    for turn in rounds:
        for judgment in turn["judgments"]:
            answer, account = judgment["reply"]["answers"]["fits"], judgment["reply"]["hotseat"]
            word = "yes" if answer["passed"] else "no"
            table.add_row(
                judgment["post"],
                word if answer["passed"] == judgment["label"] else f"{word} (wrong)",
                f"{answer['noul']:.2f}",
                HOW[account["route"]],
                _switching(account),
            )
        text = printable(turn["note"]["choices"][0]["message"]["content"].strip())
        switching = _switching(turn["note"]["hotseat"])
        table.add_row(f"Note: {text}\n", "", "", "written", switching, style="italic")
    return table


def _switching(account: Json) -> str:
    return f"{account['load_s']:.2f} s" if account["load_s"] else "-"


def _costs(status: Json) -> Table:
    table = plain_table("Model", "Load", "Unload", "Footprint", "Prefill", right=range(1, 5))
    for name, model in status["models"].items():
        costs = model["costs"]
        times = (f"{costs[key]:.2f} s" if costs[key] else "-" for key in ("load_s", "unload_s"))
        rate = costs["prefill_tokens_per_s"]
        table.add_row(name, *times, size(model["needed_bytes"]), f"{rate or 0:.0f} tokens/s")
    return table
