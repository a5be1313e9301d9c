"""A status as the command shows it."""

from scheduler.reports.status import plain_console, status_view


def as_text(status):
    console = plain_console()
    console.width = 400
    with console.capture() as shown:
        console.print(status_view(status))
    return " ".join(shown.get().split())
