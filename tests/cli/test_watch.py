import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager

from scheduler.launch import HOTSEAT, launch
from tests.support.daemons import FAKE, fake_settings, noul, until


@contextmanager
def watching(config, *options, output):
    line = [*HOTSEAT, "status", "--watch", *options, "--config", config]
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen(line, stdout=output, env=variables) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_view_follows_the_daemon_and_gives_the_screen_back(folder):
    config, (screen, terminal) = fake_settings(folder), pty.openpty()
    os.set_blocking(screen, False)
    with os.fdopen(screen, "rb", 0) as shown, watching(config, output=terminal) as process:

        def wait_for(text):
            seen = bytearray()
            until(lambda: seen.extend(shown.read() or b"") or text in seen)

        wait_for(b"No daemon answers")
        with launch(config, FAKE) as daemon:
            wait_for(b"Loads since the start: 0")
            daemon.client.judge(noul())
            wait_for(b"Loads since the start: 1")
        process.send_signal(signal.SIGINT)
        wait_for(b"\x1b[?1049l")
        assert process.wait(30) == 130
    os.close(terminal)


def test_a_pipe_gets_one_status_after_another(folder):
    with launch(fake_settings(folder), FAKE) as daemon:
        with watching(daemon.config, "--json", output=subprocess.PIPE) as process:
            assert [json.loads(process.stdout.readline())["loads"] for _ in range(2)] == [0, 0]
        with watching(daemon.config, output=subprocess.PIPE) as process:
            assert process.stdout.readline().startswith(b"hotseat at")
