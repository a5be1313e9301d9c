"""Bars the keys that a JSON schema does not name, as Ollama does.

By the standard, an object with `properties` may have any others too. Nobody who asks a model for
`{city, country}` means that, and a model that is free to invent keys may never stop.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from scheduler.aliases import Json

OPENING = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties"}
ALTERNATIVES = ("anyOf", "oneOf")
MOST_PARTS = 64


def closed(schema: Mapping[str, Any]) -> Json:
    """An object that several schemas describe is closed as a whole, and its parts stay open."""
    root = deepcopy(dict(schema))
    wholes, part_ids = [], set[int]()
    for one in _every_schema(root):
        parts = _parts(one, root, ("allOf",))
        if any(map(_names, parts)):
            parts = _parts(one, root, ("allOf", *ALTERNATIVES))
        if _names(one) or sum(bool(_names(part)) for part in parts) > 1:
            wholes.append((one, parts))
            part_ids.update(id(part) for part in parts[1:])
    for one, parts in wholes:
        if id(one) not in part_ids and not any(OPENING & part.keys() for part in parts):
            required = (name for part in parts for name in _listed(part, "required"))
            names = [*(name for part in parts for name in _names(part)), *map(str, required)]
            own = _names(one)
            one["properties"] = own | {name: True for name in names if name not in own}
            one["additionalProperties"] = False
    return root


def _every_schema(root: Json) -> Iterator[Json]:
    waiting: list[Any] = [root]
    while waiting:
        if isinstance(schema := waiting.pop(), dict):
            yield schema
            waiting += (schema.get(key) for key in ("items", "additionalProperties"))
            for key in ("allOf", *ALTERNATIVES, "prefixItems"):
                waiting += _listed(schema, key)
            for key in ("properties", "patternProperties", "$defs", "definitions"):
                waiting += schema[key].values() if isinstance(schema.get(key), dict) else ()


def _parts(schema: Json, root: Json, joining: tuple[str, ...]) -> list[Json]:
    """The schema itself, and then those that `$ref` and these keywords join to it."""
    parts = [schema]
    for part in parts:
        joined = [_target(part, root), *(one for key in joining for one in _listed(part, key))]
        for one in joined:
            if (
                isinstance(one, dict)
                and len(parts) < MOST_PARTS
                and all(one is not p for p in parts)
            ):
                parts.append(one)
    return parts


def _target(schema: Json, root: Json) -> Any:
    first, *steps = str(schema.get("$ref")).split("/")
    found: Any = root if first == "#" else None
    for step in steps:
        found = found.get(step) if isinstance(found, dict) else None
    return found


def _names(schema: Json) -> Json:
    return properties if isinstance(properties := schema.get("properties"), dict) else {}


def _listed(schema: Json, key: str) -> list[Any]:
    return values if isinstance(values := schema.get(key), list) else []
