"""`hotseat profile`."""

from scheduler.cli.common import AsJson, Config, Exit, connect, print_json
from scheduler.cli.progress import waiting


def profile(*, config: Config = None, as_json: AsJson = False) -> Exit:
    """Measure each model of the settings on this machine, as background work of the daemon."""
    client = connect(config)
    with waiting(client):
        result = client.request("POST", "/hotseat/profile")
    if as_json:
        print_json(result)
    else:
        from scheduler.reports.profile import print_profile

        print_profile(result)
    return Exit.UNANSWERED if result["unmeasured"] else Exit.YES
