"""Commands that show what the daemon is doing and did."""

from urllib.parse import quote

from scheduler.cli.common import AsJson, Config, Flag, connect, print_json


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
    from scheduler.reports.status import print_status

    return print_status(state)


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
    if as_json:
        print_json(trail | {"waiting": waiting, "explanation": lines})
    else:
        print("\n".join(lines))
