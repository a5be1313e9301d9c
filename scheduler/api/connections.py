"""One client's connection, with what uvicorn lacks: a bound on its head, and a way to end it."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from scheduler.api.guard import HANG_UP
from scheduler.daemon.intake import SHUTDOWN_GRACE_S

MOST_HEAD_BYTES = 256 * 1024
# After the last job has ended, and before uvicorn gives up on a reply.
LAST_REPLY_S = SHUTDOWN_GRACE_S + 1


class Connection(HttpToolsProtocol):
    """Closing a connection waits until its client has read everything, so these abort it."""

    _head_bytes: int | None = None  # None outside a request's head

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self.scope["extensions"] = {HANG_UP: {"now": self.transport.abort}}

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > MOST_HEAD_BYTES:
                self.send_400_response(f"The URL and headers are over {MOST_HEAD_BYTES} bytes.")

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(LAST_REPLY_S, self.transport.abort)
