"""A profile on a terminal: what each model costs, and how it would do as the judge."""

from collections.abc import Iterator

from rich.table import Table

from scheduler.aliases import Json
from scheduler.reports.reasons import because
from scheduler.reports.status import plain_console, plain_table
from scheduler.units import size


def print_profile(profile: Json) -> None:
    console = plain_console()
    if profile["models"]:
        console.print(_costs(profile["models"]), "", _judges(profile), "", sep="\n")
    for note in _notes(profile):
        console.print(note)


def _seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f} s"


def _costs(models: Json) -> Table:
    headers = ("Cold\nload", "Warm\nload", "Unload", "Mapped", "Anonymous", "Prefill", "Decode")
    table = plain_table("Model", *headers, right=range(1, 8))
    for name, model in models.items():
        held = model["footprint"]
        rates = (model["prefill_tokens_per_s"], model["decode_tokens_per_s"])
        table.add_row(
            name,
            *(_seconds(model[key]) for key in ("cold_load_s", "load_s", "unload_s")),
            *(size(held[key]) if held else "-" for key in ("mapped_bytes", "anonymous_bytes")),
            *(f"{rate:.0f}/s" if rate else "-" for rate in rates),
        )
    return table


def _judges(profile: Json) -> Table:
    headers = ("Fits beside\nthe generator", "Switch", "Cold\nswitch", "Judgment", "Tokens")
    table = plain_table("As the judge", *headers, right=range(2, 6))
    generator = profile["models"].get(profile["generator"])
    for name, model in profile["models"].items():
        if model["judgment_s"] is None:
            continue
        fits = {True: "yes", False: "no", None: "-"}[model["fits_beside_generator"]]
        switches = ["-", "-"]
        if model is generator or model["fits_beside_generator"]:
            switches = ["none", "none"]
        elif generator:
            loads_s = (model["load_s"], model["cold_load_s"])
            switches = [_seconds(load_s and generator["unload_s"] + load_s) for load_s in loads_s]
        judgment = _seconds(model["judgment_s"]), str(model["judgment_tokens"])
        table.add_row(
            name, "is the generator" if model is generator else fits, *switches, *judgment
        )
    return table


def _notes(profile: Json) -> Iterator[str]:
    for name, model in profile["models"].items():
        if why := model["does_not_fit_because"]:
            yield f"{name} would not have stayed beside the generator, because {because(why)}."
        if reason := model["no_cold_load_because"]:
            yield f"{name} has no cold load: {reason}."
    for name, reason in profile["unmeasured"].items():
        yield f"{name} was not measured. {reason}"
    if profile["file"]:
        yield "Rates are in tokens. A switch is one way: the generator's unload, and a load."
        yield f"Written to {profile['file']}"
