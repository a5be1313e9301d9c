"""The commands of docs/ollama.md, with stand-ins for its models."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from scheduler.launch import launch
from tests.support.programs import program

MANUAL = (Path(__file__).parents[2] / "docs/ollama.md").read_text()


def test_from_nothing_to_a_routed_judgment(folder, ollama, models):
    program("curl")
    set_up, generating, judging = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    config = folder / "config.toml"
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "OLLAMA_HOST": ollama.url.removeprefix("http://"),
        "HOTSEAT_CONFIG": str(config),
        "XDG_STATE_HOME": str(folder),
    }

    def run(script):
        script = script.replace("gemma4:e4b", "writer:small")
        return subprocess.check_output(["sh", "-ec", script], env=variables, text=True)

    # A guest tests the service. Here the daemon that it would run is started by hand.
    set_up = set_up.replace("init", f"init --judge {models['large']}")
    told = run(set_up.replace("service install", "service install --print"))
    [address] = re.findall(r"agent at http://(\S+)\.", told)
    assert "Version" in told and "serve" in told
    config.write_text(f'socket = "hotseat.sock"\nstate_dir = "state"\n{config.read_text()}')
    with launch(config):
        text, judgment = (
            json.loads(run(script.replace("127.0.0.1:11435", address)))
            for script in (generating, judging)
        )
    assert text["response"] and text["model"] == "writer:small"
    tables = {"generator": "writer-small", "judge": "smollm2-360m-instruct"}
    assert judgment["model"] == tables[judgment["hotseat"]["route"]]
    assert not judgment["hotseat"]["degraded"]
