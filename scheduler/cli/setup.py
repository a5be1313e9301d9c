"""`hotseat init` and `hotseat doctor`."""

import sys
from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from scheduler import places
from scheduler.cli.common import AsJson, Config, Exit, Flag, print_json
from scheduler.errors import Fault, HotseatError


def init(
    *,
    profile: Literal["m1-16gb", "m1-16gb-llamacpp", "8gb", "no-judge"] | None = None,
    generator: str | None = None,
    judge: str | None = None,
    ollama: str | None = None,
    only_print: Annotated[Flag, Parameter(name="--print")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Write commented settings that suit this machine. Existing ones are never overwritten.

    Parameters
    ----------
    profile
        The default depends on the machine's memory, and on whether Ollama runs.
    generator
        A model in Ollama, a GGUF file or hf:OWNER/REPOSITORY/FILE, in place of the profile's.
    judge
        A GGUF file or hf:OWNER/REPOSITORY/FILE, in place of the profile's.
    ollama
        Ollama's address. Else OLLAMA_HOST, or its usual port.
    only_print
        Show the settings, and write nothing.
    """
    from scheduler.setup.first_settings import draft

    path, drafted = places.config_path(config), draft(profile, generator, judge, ollama)
    if not only_print:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(drafted.text)
        except OSError as error:
            reason = (
                "it exists. Edit it, or see new settings with --print" if path.exists() else error
            )
            raise HotseatError(Fault.BAD_SETTINGS, f"Did not write {path}: {reason}.") from None
        drafted.notes.append(f"Wrote {path}. Next: `hotseat doctor`, `hotseat service install`.")
    if as_json:
        return print_json(asdict(drafted) | {"path": None if only_print else str(path)})
    print(drafted.text * only_print, end="")
    return print(*drafted.notes, sep="\n", file=sys.stderr if only_print else sys.stdout)


def doctor(*, config: Config = None, as_json: AsJson = False) -> Exit:
    """Check the settings, socket, engines, models, GPU offload and fit. Exits 1 on a fault."""
    from scheduler.reports.status import plain_console, plain_table
    from scheduler.setup.doctor import examine
    from scheduler.setup.findings import Level

    findings = examine(config)
    if as_json:
        print_json({"findings": list(map(asdict, findings))})
    else:
        table = plain_table("", "Check", "Finding", right=range(0))
        for finding in findings:
            table.add_row(finding.level, finding.topic, finding.text)
        plain_console().print(table)
    return Exit.NO if any(finding.level is Level.FAULT for finding in findings) else Exit.YES
