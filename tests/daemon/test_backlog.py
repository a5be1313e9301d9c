"""A socket that takes no connection at the moment is not a dead one."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
from filelock import FileLock

from scheduler import client, places
from scheduler.client import Client
from scheduler.daemon.process.sockets import claim
from scheduler.launch import write_settings
from scheduler.settings import load_settings
from scheduler.setup.doctor import examine
from tests.support.daemons import command, failure


@contextmanager
def refusing(path):
    """As a Mac's socket with a full backlog does."""
    with FileLock(f"{path}.lock"), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        yield listener


def test_a_client_waits_its_turn_while_the_daemon_holds_its_lock(folder):
    with refusing(path := folder / "s") as listener, ThreadPoolExecutor() as pool:
        asking = pool.submit(Client(path).status)
        assert not wait([asking], 0.2).done
        listener.listen()
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n{"a": 1}')
            assert asking.result() == {"a": 1}
    assert "No daemon answers" in failure(Client(path).status).message


def test_a_daemon_that_never_takes_the_connection_is_not_called_absent(folder, monkeypatch):
    settings = write_settings(folder, {"models": {"gen": {"source": "absent.gguf"}}})
    monkeypatch.setattr(client, "STATUS_TIMEOUT_S", 0.1)
    with refusing(path := folder / "hotseat.sock"):
        assert "is running, but" in failure(Client(path).status).message
        assert "already running" in command(settings, "serve").stderr and path.is_socket()
        assert "A daemon holds" in " ".join(one.text for one in examine(settings))


@pytest.mark.skipif(sys.platform != "linux", reason="on macOS it looks just like a dead one")
def test_another_programs_socket_with_a_full_backlog_is_not_taken_over(folder):
    settings = load_settings(write_settings(folder, {}))
    with socket.socket(socket.AF_UNIX) as theirs, socket.socket(socket.AF_UNIX) as waiting:
        theirs.bind(str(settings.socket))
        theirs.listen(0)
        waiting.connect(str(settings.socket))
        assert (
            "Another program is listening"
            in command(folder / "config.toml", "serve", within_s=20).stderr
        )


def test_a_daemon_that_has_closed_its_socket_keeps_no_client_waiting(folder):
    settings = load_settings(write_settings(folder, {}))
    with claim(settings) as [listener]:
        listener.close()
        assert places.is_claimed(settings.socket)
        assert "No daemon answers" in failure(Client(settings.socket).status).message
