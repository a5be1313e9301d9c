"""Types that every layer uses."""

from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")
