"""A simulated comparison on a terminal."""

from scheduler.aliases import Json
from scheduler.reports.status import plain_console, plain_table


def print_comparison(workload: str, profile: str, result: Json) -> None:
    console = plain_console()
    console.print(f"Simulated: {workload}, {result['runs']} runs, on {profile}", style="bold")
    headers = ("Waiting", "Loads", "x optimum\nmedian", "x optimum\nworst", "Beats\nhotseat")
    table = plain_table("Order", *headers, right=range(1, 6))
    for order, row in result["orders"].items():
        ratios = (row["median_ratio_to_optimum"], row["worst_ratio_to_optimum"])
        table.add_row(
            order,
            f"{row['mean_waiting_s']:.1f} s",
            f"{row['mean_loads']:.1f}",
            *("-" if ratio is None else f"{ratio:.2f}" for ratio in ratios),
            "" if order == "hotseat" else f"{row['share_of_runs_ahead_of_hotseat']:.0%}",
        )
    if (optimum_s := result["optimum_mean_waiting_s"]) is not None:
        table.add_row("offline optimum", f"{optimum_s:.1f} s")
    if "real_waiting_s" in result:
        table.add_row("what really happened", f"{result['real_waiting_s']:.1f} s")
    console.print(table)
    console.print()
