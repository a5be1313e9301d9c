"""Sets completion up as the manual says, and presses Tab in each real shell."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemons import until
from tests.support.programs import program

SHELLS = {"bash": ["--rcfile", ".bashrc", "-i"], "zsh": ["-d", "-i"], "fish": ["-i"]}
MANUAL = Path(__file__).parents[2] / "docs/clients.md"
TYPED = {
    "hotseat servi\tuni\t": "service uninstall",
    "hotseat service install --pri\t": "service install --print",
    "hotseat judge --priority back\t": "judge --priority background",
    "hotseat status --config some\t": "status --config something.toml",
}
ON_TERMINAL = "import os, sys; os.login_tty(int(sys.argv[1])); os.execvp(sys.argv[2], sys.argv[2:])"
# Once the script is written, a stand-in keeps the command line that the shell completed.
RECORDER = '#!/bin/sh\necho "$@" >> "$HOME/ran"\n'


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_values_and_paths(shell, tmp_path):
    program(shell)
    path = f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "ZDOTDIR"))}
    variables |= {
        "HOME": str(tmp_path),
        "PATH": path,
        "TERM": "dumb" if shell == "fish" else "xterm",
    }
    [setup] = re.findall(f"```sh\n# {shell}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    subprocess.run(["sh", "-ec", setup], env=variables, check=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/hotseat").write_text(RECORDER)
    (tmp_path / "bin/hotseat").chmod(0o700)
    for name in ("something.toml", "ran"):
        (tmp_path / name).touch()
    keyboard, terminal = pty.openpty()
    on_terminal = (sys.executable, "-c", ON_TERMINAL, str(terminal), shell, *SHELLS[shell])
    process = subprocess.Popen(on_terminal, env=variables, cwd=tmp_path, pass_fds=[terminal])
    try:
        os.write(keyboard, "".join(f"{keys}\n" for keys in TYPED).encode())

        def ran():
            while select.select([keyboard], [], [], 0)[0]:
                os.read(keyboard, 65536)
            return (tmp_path / "ran").read_text().splitlines()

        until(lambda: len(ran()) >= len(TYPED))
        assert ran() == list(TYPED.values())
    finally:
        process.kill()
        os.close(keyboard), os.close(terminal)
        process.wait()
