"""Memory, swap, pressure, the seat and its loads, over one axis of time."""

from datetime import tzinfo

import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from scheduler.aliases import Json
from scheduler.daemon.storage.summaries import LONGEST_SAMPLE_GAP_S
from scheduler.units import GIB, MIB

Series = NDArray[np.float64]

DAY_S = 86400  # matplotlib counts time in days
MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MOST_DRAWN_DOTS = 2000  # more are drawn as one picture, to keep the page small
LONGEST_NAME = 24
LEAST_VISIBLE_SHARE = 0.05


def draw(report: Json, zone: tzinfo | None, figure: Figure) -> None:
    series = report["timeline"]
    colours = {
        name: MODEL_COLOURS[index % len(MODEL_COLOURS)]
        for index, name in enumerate(series["models"])
    }
    seat, loads, held, room, swap, pressure = figure.subplots(
        6, sharex=True, height_ratios=(max(2, len(colours)), 2, 2, 2, 2, 1.5)
    )
    _seat(seat, series, colours)
    _loads(loads, report["loads"], colours)
    footprints = {name: _footprint(held, series, name, colours[name]) for name in colours}
    _label(held, "Footprints, GiB", footprints)
    lines = {
        "room": _line(room, series, "room_bytes", GIB, "#444444"),
        "swap used": _line(room, series, "swap_used_bytes", GIB, "#8250df"),
    }
    _label(room, "Memory, GiB", lines)
    lines = {
        "refaults": _line(swap, series, "refault_bytes_per_s", MIB, "#999999"),
        "swap in": _line(swap, series, "swap_in_bytes_per_s", MIB, "#1a7f37"),
        "swap out": _line(swap, series, "swap_out_bytes_per_s", MIB, "#8250df"),
    }
    _label(swap, "Swap rates, MiB/s", lines)
    swap.set_ylim(top=max(1, swap.get_ylim()[1]))
    _line(pressure, series, "stage", 1, "#cf222e")
    _label(pressure, "Pressure", {})
    pressure.set_yticks([0, 1.5, 3], ["calm", "strained", "high"])
    pressure.set_ylim(-0.2, 3.2)
    locator = dates.AutoDateLocator(zone)  # type: ignore[no-untyped-call]
    pressure.xaxis.set_major_locator(locator)
    pressure.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]
    until_s = max(report["until_s"], report["since_s"] + 10)
    pressure.set_xlim(report["since_s"] / DAY_S, until_s / DAY_S)


def _edges(series: Json) -> Series:
    return np.array([*series["at_s"], series["at_s"][-1] + series["slot_s"]], np.float64) / DAY_S


def _seat(axes: Axes, series: Json, colours: dict[str, str]) -> None:
    lanes = list(reversed(series["models"]))
    for lane, name in enumerate(lanes):
        for part, alpha in (("resident_s", 0.25), ("computing_s", 1)):
            shares = np.array(series["models"][name][part]) / series["slot_s"]
            tops = lane + 0.85 * np.where(shares > 0.0001, shares.clip(LEAST_VISIBLE_SHARE), 0)
            axes.stairs(
                tops, _edges(series), baseline=lane, fill=True, color=colours[name], alpha=alpha
            )
    axes.set_yticks(np.arange(len(lanes)) + 0.4, map(_short, lanes))
    _label(axes, "Resident (light) and computing (dark), as shares of the time", {})


def _loads(axes: Axes, loads: list[Json], colours: dict[str, str]) -> None:
    dots: dict[str, Artist] = {}
    for name, colour in colours.items():
        own = [load for load in loads if load["model"] == name]
        [dots[name]] = axes.plot(
            [load["at_s"] / DAY_S for load in own],
            [load["unload_s"] + load["load_s"] for load in own],
            ".",
            color=colour,
            markersize=5 if len(loads) < MOST_DRAWN_DOTS else 1,
            rasterized=len(loads) > MOST_DRAWN_DOTS,
        )
    _label(axes, "Each switch or load, s", dots)


def _footprint(axes: Axes, series: Json, name: str, colour: str) -> Artist:
    """A sample does not stand for a model that has left since."""
    model = series["models"][name]
    is_there = np.add(model["resident_s"], model["footprint_bytes"]) > 0
    return _steps(axes, series, _filled(series, model["footprint_bytes"]) * is_there / GIB, colour)


def _line(axes: Axes, series: Json, name: str, unit: int, colour: str) -> Artist:
    return _steps(axes, series, _filled(series, series[name]) / unit, colour)


def _filled(series: Json, values: list[float | None]) -> Series:
    """A sample stands until the next is due, and a longer gap is left blank."""
    places = np.arange(len(values))
    sampled = np.array([stage is not None for stage in series["stage"]])
    latest = np.maximum.accumulate(np.where(sampled, places, 0))
    stands = sampled[latest] & ((places - latest) * series["slot_s"] <= LONGEST_SAMPLE_GAP_S)
    return np.where(stands, np.array(values, dtype=float)[latest], np.nan)


def _steps(axes: Axes, series: Json, heights: Series, colour: str) -> Artist:
    times = _edges(series).repeat(2)[1:-1]
    return axes.plot(times, heights.repeat(2), color=colour, linewidth=1.2)[0]


def _label(axes: Axes, title: str, legend: dict[str, Artist]) -> None:
    axes.set_title(title)
    top = axes.get_ylim()[1]
    axes.set_ylim(-0.03 * top, 1.05 * top)
    axes.grid(axis="x", color="#eeeeee")
    axes.set_axisbelow(True)
    if legend:
        axes.legend(
            legend.values(), map(_short, legend), loc="center left", bbox_to_anchor=(1, 0.5)
        )


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"
