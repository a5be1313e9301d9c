"""`hotseat completion`."""

from typing import Literal


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes hotseat's commands and options.

    Parameters
    ----------
    shell
        The shell that will read it.
    """
    from scheduler.cli.main import make_app

    print(make_app().generate_completion(shell=shell))
