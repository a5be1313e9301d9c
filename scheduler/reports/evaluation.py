"""The result of `hotseat eval`, as sections for a terminal or a page."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from scheduler.aliases import Json
from scheduler.judging.templates import as_text
from scheduler.reports.lessons import interval
from scheduler.reports.page import Block, Paragraph, Points, Section, Table, plot
from scheduler.units import size

MARKERS = "osD^v"


def sections(result: Json, *, with_plots: bool = False) -> list[Section]:
    asked = as_text(result["question"].get("instructions", result["question"]["type"]))
    rows = f"{result['rows']} held-out rows, in {result['groups']} independent groups"
    opening: list[Block] = [
        Paragraph(result["verdict"]["sentence"]),
        Paragraph(f"{asked} On {rows}."),
    ]
    opening += [Points(result["notes"])] * bool(result["notes"])
    caption = "The diagonals are chance, and a perfect calibration."
    plots = [plot(partial(_draw, result), caption, 3.6)] if with_plots else []
    found = [
        Section("Verdict", opening),
        Section("Quality and cost", [_quality(result), Points(list(_costs(result))), *plots]),
        Section("Against the generator's read, with 95% intervals", _differences(result)),
        Section("Thresholds", _thresholds(result)),
        Section("The same read twice", [_noise(result)]),
        Section("Ablation", _ablation(result)),
    ]
    return [section for section in found if section.blocks]


def _quality(result: Json) -> Table:
    keys = ("quality", "mean_error", "brier", "calibration_error", "kappa", "seconds")
    rows = [[name, *(f"{one[key]:.3f}" for key in keys)] for name, one in result["systems"].items()]
    chance, overlap = (result["controls"][key] for key in ("shuffled_labels", "word_overlap"))
    for name, quality in (
        ("Overlap", overlap["quality"]),
        ("Shuffled", chance["value"]),
    ):
        rows.append([name, f"{quality:.3f}", *[""] * 5])
    headers = ["", result["measure"], "Mean error", "Brier", "Calib. error", "Kappa", "Seconds"]
    return Table(headers, rows, range(1, 7))


def _costs(result: Json) -> Iterator[str]:
    costs, chance = result["costs"], result["controls"]["shuffled_labels"]
    yield "Written, Read and Taught are the generator's. Word overlap is a control."
    yield f"Shuffled labels give {chance['low']:.3f} to {chance['high']:.3f}, 95 times in 100."
    for role, model in costs["models"].items():
        yield (
            f"The {role}, {model['model']}, needs {size(model['footprint_bytes'] or 0)}, and loads "
            f"in {model['load_s']:.2f} s."
        )
    if costs["fit_together"] is not None:
        apart = f"do not fit together, and a switch takes {costs['round_trip_s'] / 2:.2f} s"
        yield f"They {'fit together' if costs['fit_together'] else apart}."
    for system in result["systems"].values():
        if "judge_share" in system:
            yield (
                f"Auto sent {system['judge_share']:.0%} of rows to the judge, and differs from "
                f"it by {interval(system['against_judge'])}. One request at a time, with a switch "
                f"each way for those, a judgment takes {system['seconds_with_switches']:.3f} s "
                "(an estimate)."
            )


def _differences(result: Json) -> list[Block]:
    rows = [
        [name, *map(interval, system["against_read"].values())]
        for name, system in result["systems"].items()
        if system["against_read"]
    ]
    rows.append(["Overlap", interval(result["controls"]["word_overlap"]), "", ""])
    return [Table(["", result["measure"], "Mean error", "Brier"], rows, range(1, 4))]


def _thresholds(result: Json) -> list[Block]:
    keys = ("precision", "recall", "false_removed")
    rows = [
        [
            name,
            f"{one['threshold']:g}",
            *("-" if one[key] is None else f"{one[key]:.2f}" for key in keys),
            str(one["lost"]),
            f"{one['lost_at_most']:.1%}",
        ]
        for name, system in result["systems"].items()
        for one in system["thresholds"]
    ]
    headers = ["", "Passes at", "Precision", "Recall", "False removed", "True lost", "At most"]
    bound = Paragraph("At most: the share of true rows lost, as an exact one-sided 95% bound.")
    return [Table(headers, rows, range(1, 7)), bound] if rows else []


def _noise(result: Json) -> Table:
    rows = [
        [
            name,
            str(one["rows"]),
            *(f"{one[key]:.4f}" for key in ("mean_shift", "largest_shift")),
            ", ".join(f"{at}: {count}" for at, count in one["flips"].items() if count) or "none",
        ]
        for name, one in result["noise"].items()
    ]
    return Table(["", "Rows", "Mean shift", "Largest", "Flips"], rows, range(1, 4))


def _ablation(result: Json) -> list[Block]:
    if not (ablation := result["ablation"]):
        return []
    rows = [
        [
            step["name"],
            f"{step['quality']:.3f}",
            interval(step["change"]) if step["change"] else "",
            str(step["unanswered"]),
        ]
        for step in ablation["steps"]
    ]
    told = f"On {ablation['rows']} other rows. Each step keeps the changes above it."
    return [
        Paragraph(told),
        Table(["", result["measure"], "Change", "Unanswered"], rows, range(1, 4)),
    ]


def _draw(result: Json, figure: Figure) -> None:
    has_roc = result["measure"] == "AUC"
    *curves, cost = figure.subplots(1, 2 + has_roc)
    for number, (name, system) in enumerate(result["systems"].items()):
        style: Json = {"color": f"C{number}", "marker": MARKERS[number], "markersize": 4}
        if has_roc:
            curves[0].plot(system["roc"]["false"], system["roc"]["true"], color=style["color"])
        bins = system["reliability"]
        curves[-1].plot([one["stated"] for one in bins], [one["observed"] for one in bins], **style)
        seconds = system.get("seconds_with_switches", system["seconds"])
        cost.plot(seconds, system["quality"], label=name, **style | {"markersize": 8})
    if has_roc:
        curves[0].set(title="ROC", xlabel="False rows passed", ylabel="True rows passed")
    curves[-1].set(title="Reliability", xlabel="Stated probability", ylabel="Observed share")
    for axes in curves:
        axes.plot([0, 1], [0, 1], ":", color="grey")
    chance = result["controls"]["shuffled_labels"]
    cost.axhspan(chance["low"], chance["high"], color="0.92", label="Shuffled labels")
    cost.set(title="Quality against cost", xlabel="Seconds a judgment", ylabel=result["measure"])
    cost.set_xlim(left=0)
    figure.legend(loc="outside lower center", ncols=6)
