"""Builds the grammar of the schema on standard input, and prints why that fails, if it does."""

import json
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from llguidance import LLTokenizer

from scheduler.aliases import Json
from scheduler.engines.schemas.errors import cannot_enforce
from scheduler.engines.schemas.grammar import Grammar
from scheduler.errors import HotseatError
from scheduler.units import MIB

# Half of what a worker has, so that what passes here has room to spare there.
STACK_BYTES = 4 * MIB
# A pattern is built only as the text reaches it, in a time that grows with its length squared.
MOST_PATTERN_CHARACTERS = 16_000
FORCED_BYTES_TRIED = 200


def _parsed(text: bytes) -> Json:
    patterns = set[str]()

    def note(found: Json) -> Json:
        if isinstance(pattern := found.get("pattern"), str):
            patterns.add(pattern)
        if isinstance(by_pattern := found.get("patternProperties"), dict):
            patterns.update(by_pattern)
        return found

    schema: Json = json.loads(text, object_hook=note)
    if sum(map(len, patterns)) > MOST_PATTERN_CHARACTERS:
        raise cannot_enforce(f"its patterns have over {MOST_PATTERN_CHARACTERS:,} characters.")
    return schema


def _try(text: bytes) -> None:
    """Goes as far as the schema leaves no choice, as any model would have to."""
    try:
        grammar = Grammar(tokenizer := LLTokenizer("byte"), _parsed(text))
        for _ in range(FORCED_BYTES_TRIED):
            allowed = [token for token, is_allowed in enumerate(grammar.allowed()) if is_allowed]
            if len(allowed) > 1 or tokenizer.eos_token in allowed:
                return
            grammar.accept(*allowed)
    except HotseatError as error:
        sys.stdout.buffer.write(error.message.encode())


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the daemon
signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
threading.stack_size(STACK_BYTES)
with ThreadPoolExecutor() as thread:
    thread.submit(_try, sys.stdin.buffer.read()).result()
