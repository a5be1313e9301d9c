"""Lasting jobs, as a client sees them."""

from tests.support.daemons import until

JOBS = "/hotseat/jobs"


def submit(daemon, requests, **fields):
    return daemon.client.request("POST", JOBS, {"requests": requests, **fields})


def listing(daemon, **query):
    return daemon.client.request("GET", JOBS, **({"limit": 1000} | query))


def all_ended(daemon):
    return until(lambda: (found := listing(daemon))["counts"]["waiting"] == 0 and found["jobs"])
