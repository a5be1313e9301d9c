"""Runs the workloads on hotseat and its peers, taking turns, each from a fresh start."""

import argparse
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import systems
from benchmarks.workloads import FOR_THE_BARE_BINDING, WORKLOADS, taught_judgment

LLAMA_SERVER_FLAGS = ("", "-fa off", "-fa off -b 64 -ub 64")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--llama-server", type=Path)
    parser.add_argument("--ollama", type=Path)
    parser.add_argument("--flags", action="append", help="llama-server's; repeat for each set")
    parser.add_argument("--sms", type=Path, help="the SMS Spam Collection, for taught-judgment")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    starters = {"hotseat": systems.hotseat, "bare binding": systems.bare}
    if arguments.ollama:
        starters["Ollama"] = partial(systems.ollama, arguments.ollama)
    for flags in (arguments.flags or LLAMA_SERVER_FLAGS) if arguments.llama_server else ():
        starter = partial(systems.llama_server, arguments.llama_server, flags.split())
        starters[f"llama-server {flags}".strip()] = starter

    print("| Workload | System | Median s | Range | x hotseat | Tokens in | Tokens out | |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    workloads = WORKLOADS | {"taught-judgment": partial(taught_judgment, sms=arguments.sms)}
    if not arguments.sms:
        del workloads["taught-judgment"]
    for workload in arguments.workloads or workloads:
        times_s, tokens, notes = defaultdict(list), {}, defaultdict(list)
        for seed in range(arguments.runs):
            for name, start in starters.items():
                if name == "bare binding" and workload not in FOR_THE_BARE_BINDING:
                    continue
                with tempfile.TemporaryDirectory() as folder, start(Path(folder)) as system:
                    times_s[name].append(workloads[workload](system, seed))
                    notes[name] += [system.note] * bool(system.note)
                    tokens[name] = f"{system.tokens_in} | {system.tokens_out}"
                print(f"{workload}, {name}: {times_s[name][-1]:.3f} s", file=sys.stderr)
        for name, own_s in times_s.items():
            ratio = median(own_s) / median(times_s["hotseat"])
            figures = f"{median(own_s):.3f} | {min(own_s):.3f} to {max(own_s):.3f} | {ratio:.2f}"
            print(
                f"| {workload} | {name} | {figures} | {tokens[name]} | {', '.join(notes[name])} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
