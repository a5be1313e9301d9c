"""The names of the files that a split model is made of."""

import re


def shard_names(name: str) -> list[str]:
    """All of them, from any one. A model that is not split has only its own."""
    if not (found := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name)):
        return [name]
    numbers = range(1, max(1, int(found[2])) + 1)
    return [f"{found[1]}-{number:05}-of-{found[2]}.gguf" for number in numbers]
