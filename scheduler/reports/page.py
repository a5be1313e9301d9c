"""One HTML file that needs nothing else: sections of paragraphs, lists, tables and plots."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from scheduler.errors import Fault, HotseatError

WIDTH_INCHES = 10
PLOT_STYLE = {
    "text.parse_math": False,  # or a name with two dollar signs is read as a formula
    "svg.fonttype": "none",  # so that text can be searched and copied
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Points:
    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: range = range(0)  # the columns that hold numbers


@dataclass(frozen=True)
class Plot:
    svg: Markup
    caption: str


Block = Paragraph | Points | Table | Plot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def plot(draw: Callable[[Figure], None], caption: str, height_inches: float = 3) -> Plot:
    """With formulas off, a logarithmic axis needs a plain formatter for its ticks."""
    output = io.StringIO()
    with style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
        draw(figure)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(output, format="svg", metadata=unsigned)
    document = output.getvalue()
    return Plot(Markup(document[document.index("<svg") :]), caption)


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    templates = Environment(
        loader=PackageLoader("scheduler.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    page = templates.get_template("page.html")
    return page.render(title=title, subtitle=subtitle, sections=sections)


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> None:
    """Only its owner can read the file."""
    text = render(title, subtitle, sections)
    try:
        if path.is_file():
            path.chmod(0o600)
        with open(path, "w", encoding="utf-8", errors="replace", opener=_private) as file:
            file.write(text)
    except OSError as error:
        message = f"Cannot write the page to {path}: {error.strerror}. Choose another place."
        raise HotseatError(Fault.STORAGE, message) from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
