"""A page's sections on a terminal, less their plots."""

from collections.abc import Sequence

from scheduler.reports.answers import printable
from scheduler.reports.page import Paragraph, Points, Section, Table
from scheduler.reports.status import plain_console, plain_table


def print_sections(sections: Sequence[Section]) -> None:
    console = plain_console()
    for section in sections:
        console.print(f"\n{printable(section.title)}", style="bold")
        for block in section.blocks:
            match block:
                case Paragraph(text):
                    console.print(printable(text))
                case Points(lines):
                    console.print(*(f"- {printable(line)}" for line in lines), sep="\n")
                case Table(headers, rows, right):
                    table = plain_table(*map(printable, headers), right=right)
                    for row in rows:
                        table.add_row(*map(printable, row))
                    console.print(table)
