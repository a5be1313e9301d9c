"""The entry point. A command's module is imported only when that command runs."""

import os
import sys
import traceback

from cyclopts import App, CycloptsError

from scheduler.cli.common import Exit
from scheduler.errors import HotseatError

COMMANDS = {
    "demo": "demo",
    "serve": "daemon",
    "judge": "judge",
    "generate": "generate",
    "status": "state",
    "explain": "state",
    "simulate": "simulate",
    "purge": "daemon",
}


def _version() -> str:
    from importlib.metadata import version

    return version("hotseat")


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    app = App(
        name="hotseat",
        help="Schedules local models that do not fit in memory together.",
        version=_version,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name, module in COMMANDS.items():
        app.command(f"scheduler.cli.{module}:{name}", name=name)
    try:
        code = app(exit_on_error=False)
    except HotseatError as error:
        print(f"hotseat: {error}", file=sys.stderr)
        code = Exit.ERROR
    except CycloptsError:  # already printed
        code = Exit.ERROR
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except BrokenPipeError:
        os._exit(Exit.ERROR)  # a normal exit would try to flush into the pipe again
    except Exception:  # Python's own status for this is 1, which here means "no"
        traceback.print_exc()
        code = Exit.ERROR
    sys.exit(code)
