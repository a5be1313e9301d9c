"""Commands that show what the daemon is doing and did."""

from urllib.parse import quote

from scheduler.cli.common import AsJson, Config, Flag, connect, print_json, show


def status(*, watch: Flag = False, config: Config = None, as_json: AsJson = False) -> None:
    """Show memory, the models and their costs, and the queue.

    Parameters
    ----------
    watch
        Show it afresh every second, until Ctrl-C.
    """
    if watch:
        from scheduler.cli.watch import watch as keep_showing

        return keep_showing(connect(config), as_json)
    state = connect(config).status()
    if as_json:
        return print_json(state)
    from scheduler.reports.status import plain_console, status_view

    return plain_console().print(status_view(state))


def explain(job: str, /, *, config: Config = None, as_json: AsJson = False) -> None:
    """Say why a job went where it did, and what it waited for.

    Parameters
    ----------
    job
        The id in a reply's `hotseat.job`.
    """
    from scheduler.reports.explain import explanation

    client, job = connect(config), job.removeprefix("chatcmpl-")
    trail = client.request("GET", f"/hotseat/jobs/{quote(job, safe='')}/history")
    waiting = next((row for row in client.status()["queue"] if row["job"] == job), None)
    lines = explanation(trail, waiting)
    show(trail | {"waiting": waiting, "explanation": lines}, as_json, "\n".join(lines))
