"""Two rules of style that the linters do not check."""

import ast
from collections import Counter
from pathlib import Path

CLASSES = [
    node
    for path in (Path(__file__).parents[1] / "scheduler").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.ClassDef)
]


def test_no_two_classes_have_one_name():
    counts = Counter(node.name for node in CLASSES)
    assert counts and [name for name, count in counts.items() if count > 1] == []


def test_each_class_with_methods_states_its_job():
    methods = (ast.FunctionDef, ast.AsyncFunctionDef)
    with_a_job = [node for node in CLASSES if any(isinstance(part, methods) for part in node.body)]
    assert with_a_job and [node.name for node in with_a_job if not ast.get_docstring(node)] == []
