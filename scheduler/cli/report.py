"""`hotseat report`."""

import math
import time
from contextlib import suppress
from pathlib import Path

from scheduler.cli.common import AsJson, Config, connect, print_json
from scheduler.errors import HotseatError, invalid

FLUSH_WITHIN_S = 2
PAGE_NAME = "report.html"


def report(
    *, since: str = "24h", out: Path | None = None, config: Config = None, as_json: AsJson = False
) -> None:
    """Report on memory, switches, waits and routes, and write a page of plots.

    Parameters
    ----------
    since
        How far back to look, such as 90m, 24h or 30d.
    out
        Where to write the page. The default is report.html in the state folder.
    """
    import pytimeparse2

    from scheduler.reports.page import write_page
    from scheduler.reports.period import records, sections
    from scheduler.reports.period.summary import summarise
    from scheduler.reports.terminal import print_sections
    from scheduler.settings import load_settings

    span_s = pytimeparse2.parse(since) if since[-1:].isalpha() else None
    if span_s is None or not 0 < span_s < math.inf:
        raise invalid(f"--since takes a duration such as 90m, 24h or 30d, not {since!r}.")
    settings = load_settings(config)
    with suppress(HotseatError):  # with the daemon down or frozen, the file is all that there is
        connect(config).request("POST", "/hotseat/history/flush", timeout_s=FLUSH_WITHIN_S)
    now_s = time.time()
    result = summarise(records.read(settings.state_dir, now_s - span_s, now_s), settings)
    page, subtitle = (out or settings.state_dir / PAGE_NAME).absolute(), sections.subtitle(result)
    write_page(page, sections.TITLE, subtitle, sections.for_page(result))
    if as_json:
        print_json(result | {"page": str(page)})
    else:
        print(f"{sections.TITLE}, {subtitle}")
        print_sections(sections.for_terminal(result))
        print(f"\nThe page, with plots and each switch: {page.as_uri()}")
