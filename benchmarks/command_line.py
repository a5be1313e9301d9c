"""Runs a module's figures, or those that are named."""

import argparse
import inspect
from pathlib import Path


def run_figures(description, figures, **paths):
    """A figure gets the paths that it has parameters for. `paths` has the help for each."""
    by_name = {figure.__name__: figure for figure in figures}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("figures", nargs="*", help=", ".join(by_name))
    for name, text in paths.items():
        parser.add_argument(f"--{name}", type=Path, help=text)
    given = vars(parser.parse_args())
    for name in given["figures"] or by_name:
        needed = {key: given[key] for key in inspect.signature(by_name[name]).parameters}
        if missing := [key for key, path in needed.items() if path is None]:
            print(f"# {name}: left out, as it needs --{missing[0]}")
        else:
            print(f"# {name}", flush=True)
            by_name[name](**needed)
