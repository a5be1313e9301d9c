"""The entry point. A command's module is imported only when that command runs."""

import os
import sys
import traceback

from cyclopts import App, CycloptsError

from scheduler.cli.common import Exit
from scheduler.errors import HotseatError

COMMANDS = {
    "demo": ("demo", "Run a short agent loop on two small models."),
    "init": ("setup", "Write settings that suit this machine."),
    "doctor": ("setup", "Check the settings, the models and their fit."),
    "serve": ("daemon", "Run the daemon."),
    "judge": ("judge", "Ask a question about a text, or about each row of a file."),
    "generate": ("generate", "Write text."),
    "status": ("state", "Show memory, the models and the queue."),
    "explain": ("state", "Say why a job went where it did."),
    "jobs": ("jobs", "List, retry, cancel or delete lasting jobs."),
    "profile": ("profile", "Measure each model on this machine."),
    "report": ("report", "Report on memory, switches and waits, with a page of plots."),
    "simulate": ("simulate", "Compare orders of work on a virtual clock."),
    "eval": ("evaluate", "Find out whether the judge is worth loading for a question."),
    "teach": ("evaluate", "Fit a lesson for a question; list or remove lessons."),
    "service": ("service", "Run the daemon under launchd or systemd."),
    "completion": ("completion", "Print a script for shell completion."),
    "purge": ("daemon", "Delete every prefix snapshot."),
}


def _version() -> str:
    from importlib.metadata import version

    return version("hotseat")


def make_app() -> App:
    app = App(
        name="hotseat",
        help="Schedules local models that do not fit in memory together.",
        version=_version,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name, (module, summary) in COMMANDS.items():
        app.command(f"scheduler.cli.{module}:{name}", name=name, help=summary)
    return app


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        code = make_app()(exit_on_error=False)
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
