"""`hotseat demo`."""

from scheduler.cli.common import AsJson, print_json


def demo(*, as_json: AsJson = False) -> None:
    """Run a short agent loop on a real daemon, with two small stand-in models."""
    from scheduler.demo.agent import run_demo
    from scheduler.demo.table import print_demo

    result = run_demo()
    if as_json:
        print_json(result)
    else:
        print_demo(result)
