"""Claims the daemon's socket, port and state folder."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from scheduler import places
from scheduler.errors import cannot_start
from scheduler.settings import Settings
from scheduler.validation import loopback

LONGEST_PATH_BYTES = 103  # macOS's limit
BACKLOG = 2048  # as uvicorn sets it later. macOS cuts it to 128, so the client waits its turn.
LOCK_WITHIN_S = 0.5  # a client that looks for a daemon holds the lock for a moment


class UnixListener(socket.socket):
    """Takes its file with it, so that no client waits for a daemon that is stopping."""

    def close(self) -> None:
        if self.fileno() >= 0:
            Path(self.getsockname()).unlink(missing_ok=True)
        super().close()


@contextmanager
def claim(settings: Settings) -> Iterator[list[socket.socket]]:
    path = settings.socket
    check_length(path)
    os.umask(0o077)
    with ExitStack() as stack:
        try:
            for folder in (settings.state_dir, path.parent):
                folder.mkdir(parents=True, exist_ok=True)
            # Binding would silently take over a live socket, so a lock decides who owns it.
            _lock(stack, places.socket_lock(path), f"on {path}")
            _lock(stack, settings.state_dir / "daemon.lock", f"with {settings.state_dir}")
            sockets = [stack.enter_context(_bind(path))]
            if settings.listen:
                host, port = loopback(settings.listen)
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
                stack.enter_context(listener)
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                sockets.append(listener)
        except OSError as error:
            raise cannot_start(f"Cannot start: {error}") from None
        yield sockets


def check_length(path: Path) -> None:
    if len(bytes(path)) > LONGEST_PATH_BYTES:
        raise cannot_start(
            f"The socket's path {path} is over {LONGEST_PATH_BYTES} bytes. Set `socket`."
        )


def _lock(stack: ExitStack, path: Path, where: str) -> None:
    try:
        stack.enter_context(FileLock(path, timeout=LOCK_WITHIN_S, mode=0o600))
    except Timeout:
        raise cannot_start(f"Another hotseat daemon is already running {where}.") from None


def _bind(path: Path) -> socket.socket:
    if path.exists() and not path.is_socket():
        raise cannot_start(f"{path} exists and is not a socket. Move it, or set `socket`.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(str(path)) in (0, errno.EAGAIN):  # the second: its backlog is full
            raise cannot_start(f"Another program is listening on {path}. Set `socket`.")
    path.unlink(missing_ok=True)
    listener = UnixListener(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)
    listener.listen(BACKLOG)
    return listener
