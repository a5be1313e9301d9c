"""The report in words and tables, for the terminal and the page alike."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from functools import partial

from scheduler.aliases import Json
from scheduler.reports.page import Block, Paragraph, Points, Section, Table, plot
from scheduler.reports.period import plots
from scheduler.reports.reasons import in_words
from scheduler.units import duration, size

TITLE = "hotseat report"
MOST_LISTED_LOADS = 500


def subtitle(report: Json) -> str:
    since, until = (_moment(report[key], report) for key in ("since_s", "until_s"))
    return f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M %Z}"


def for_terminal(report: Json) -> list[Section]:
    advice = report["advice"]
    tables = {"Models": _models, "Waits": _waits, "Judgments": _routes}
    return [
        Section("Summary", [Paragraph(line) for line in _overview(report)]),
        Section("Worth changing", [Points(advice) if advice else Paragraph("Nothing stands out.")]),
        *(Section(title, list(blocks(report))) for title, blocks in tables.items()),
        Section("Time saved (estimates)", [Points(list(_savings(report["estimated_savings"])))]),
    ]


def for_page(report: Json) -> list[Section]:
    summary, advice, *rest = for_terminal(report)
    caption = (
        f"Each step is {duration(report['timeline']['slot_s'])} and shows its worst reading. "
        "In a gap the daemon was down, the machine asleep or the sensor failing."
    )
    drawn = plot(partial(plots.draw, report, _zone(report)), caption, height_inches=6.4)
    loads = Section("Switches and loads", list(_loads(report)))
    return [summary, advice, Section("Over time", [drawn]), *rest, loads]


def _zone(report: Json) -> tzinfo | None:
    return datetime.fromtimestamp(report["until_s"]).astimezone().tzinfo


def _moment(at_s: float, report: Json) -> datetime:
    return datetime.fromtimestamp(at_s, _zone(report))


def _overview(report: Json) -> Iterator[str]:
    if not report["reaches_back"]:
        yield (
            f"The history reaches back only {duration(report['until_s'] - report['since_s'])} "
            f"of the {duration(report['asked_s'])} asked for."
        )
    faults = ", ".join(f"{count:,} {fault}" for fault, count in report["faults"].items())
    yield (
        f"Jobs: {report['jobs']:,}{f' (not answered: {faults})' if faults else ''}. "
        f"Switches: {report['switches']:,}, which took {duration(report['switching_s'])}."
    )
    if not (memory := report["memory"]):
        yield "There is no memory sample in this period."
        return
    state = (
        f"strained for {duration(memory['strained_s'])} of" if memory["strained_s"] else "calm for"
    )
    yield f"Memory was {state} the {duration(memory['watched_s'])} watched."
    yield (
        f"Least room: {size(memory['least_room_bytes'])} of {size(memory['most_total_bytes'])}. "
        f"Swap at most: {size(memory['most_swap_out_bytes_per_s'])}/s out, "
        f"{size(memory['most_swap_in_bytes_per_s'])}/s in."
    )


def _models(report: Json) -> Iterator[Block]:
    rows = [
        (
            name,
            size(model["most_footprint_bytes"]) if model["most_footprint_bytes"] else "-",
            duration(model["resident_s"]),
            duration(model["computing_s"]),
            f"{model['loads']:,}",
            duration(model["loading_s"] / model["loads"]) if model["loads"] else "-",
        )
        for name, model in report["models"].items()
    ]
    headers = ("Model", "Footprint", "Resident", "Computing", "Loads", "Mean load")
    yield Table(headers, rows, range(1, 6)) if rows else Paragraph("No model was resident.")


def _waits(report: Json) -> Iterator[Block]:
    if not report["waits"]:
        yield Paragraph("No job ended.")
        return
    times = ("mean_s", "median_s", "p95_s", "longest_s")
    rows = [
        (priority, f"{waits['jobs']:,}", *(duration(waits[name]) for name in times))
        for priority, waits in report["waits"].items()
    ]
    yield Table(("Priority", "Jobs", "Mean", "Median", "95%", "Longest"), rows, range(1, 6))
    yield Paragraph("Time queued or switching. The median and 95% are good to a tenth.")


def _routes(report: Json) -> Iterator[Block]:
    rows = [
        (
            row["route"] + ", degraded" * row["degraded"],
            row["model"],
            f"{row['questions']:,}",
            in_words(row["reason"]),
        )
        for row in report["routes"]
    ]
    headers = ("Route", "Model", "Questions", "Because")
    yield Table(headers, rows, range(2, 3)) if rows else Paragraph("No question was answered.")


def _savings(saved: Json) -> Iterator[str]:
    free = f"Requests that the generator settled alone: {saved['free_requests']:,}."
    if saved["round_trip_s"] is None:
        yield f"Free reads: unknown until a generator and a judge have both been loaded. {free}"
    elif not saved["round_trip_s"]:
        yield f"Free reads: none, as the judge stayed beside the generator. {free}"
    else:
        yield (
            f"Free reads: up to {duration(saved['free_reads_s'])}. {free} A switch to the judge "
            f"and back takes {duration(saved['round_trip_s'])}."
        )
    yield (
        f"Snapshots and other reused prefixes: about {duration(saved['reused_prefixes_s'])}, for "
        f"{saved['reused_tokens']:,} tokens at this period's prefill rates."
    )


def _loads(report: Json) -> Iterator[Block]:
    loads = report["loads"]
    if len(loads) > MOST_LISTED_LOADS:
        yield Paragraph(f"The latest {MOST_LISTED_LOADS} of {len(loads):,}. --json lists them all.")
    rows = [
        (
            f"{_moment(load['at_s'], report):%Y-%m-%d %H:%M:%S}",
            load["model"],
            load["replaced"] or "-",
            duration(load["unload_s"]) if load["replaced"] else "-",
            duration(load["load_s"]),
            "; ".join(map(in_words, filter(None, (load["reason"], load["replaced_because"])))),
        )
        for load in reversed(loads[-MOST_LISTED_LOADS:])
    ]
    headers = ("Time", "Model", "Replaced", "Unload", "Load", "Because")
    yield Table(headers, rows, range(3, 5)) if rows else Paragraph("No model was loaded.")
