"""The `hotseat` command."""

import time

STARTED_S = time.monotonic()  # before any slow import, as a deadline counts from here
