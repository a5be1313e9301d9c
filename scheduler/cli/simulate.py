"""`hotseat simulate`."""

import random
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from scheduler.cli.common import AsJson, Config, print_json


def simulate(
    *,
    profile: str | None = None,
    workload: Literal["quiet", "busy", "sweep", "history"] | None = None,
    seeds: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))] = 20,
    first_seed: int = 0,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Compare hotseat's order of work with others and with the optimum, on a virtual clock.

    Parameters
    ----------
    profile
        Costs: `m1-16gb`, `measured` for the history's, `profiled` for those of `hotseat profile`,
        or a file. The default is `measured` for the history and `m1-16gb` otherwise.
    workload
        `history` replays the daemon's latest work. The default is each of the other three.
    seeds
        How many random hours of a built-in workload to run.
    """
    from rich.console import Console
    from rich.progress import track

    from scheduler.daemon.storage.profile import FILE_NAME
    from scheduler.reports.simulation import print_comparison
    from scheduler.settings import load_settings
    from scheduler.simulation import recorded
    from scheduler.simulation.compare import compare
    from scheduler.simulation.costs import load_profile
    from scheduler.simulation.workloads import BUILT_IN

    name = profile or ("measured" if workload == "history" else "m1-16gb")
    if name == "measured":
        costs = recorded.measured_profile(load_settings(config))
    elif name == "profiled":
        costs = load_profile(str(load_settings(config).state_dir / FILE_NAME))
    else:
        costs = load_profile(name)
    results = {}
    if workload == "history":
        replayed, real_s = recorded.replay(load_settings(config), costs)
        results["history"] = compare([replayed], costs) | {"real_waiting_s": real_s}
    else:
        console = Console(stderr=True)
        for kind in [workload] if workload else list(BUILT_IN):
            numbers = range(first_seed, first_seed + seeds)
            shown = track(numbers, kind, console=console, transient=True)
            results[kind] = compare((BUILT_IN[kind](costs, random.Random(n)) for n in shown), costs)
    if as_json:
        print_json({"simulated": True, "profile": costs.model_dump(), "workloads": results})
    else:
        for kind, result in results.items():
            print_comparison(kind, costs.description or name, result)
