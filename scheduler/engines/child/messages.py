"""What the daemon and any worker say to each other. An engine adds messages of its own."""

import pickle
import struct
from dataclasses import dataclass

LENGTH = struct.Struct("!I")
NO_CALL = 0


@dataclass(frozen=True, slots=True)
class Downloading:
    done_bytes: int
    total_bytes: int


def frame(message: object) -> bytes:
    payload = pickle.dumps(message)
    return LENGTH.pack(len(payload)) + payload
