"""Checks the rules about the package's structure that import-linter cannot express."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module

import pytest

from support import ROOT

MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): [
        *ast.walk(ast.parse(file.read_bytes()))
    ]
    for file in (ROOT / "harness").rglob("*.py")
}


def imports_of(module):
    """Yield the module and the name of each `from` import, wherever in the file it stands."""
    for node in MODULES[module]:
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            yield from ((node.module, alias.name) for alias in node.names)


def test_no_modules_import_each_other_even_for_type_checking():
    graph = {
        module: {f"{m}.{n}" if f"{m}.{n}" in MODULES else m for m, n in imports_of(module)}
        for module in MODULES
    }
    assert {*TopologicalSorter(graph).static_order()} == MODULES.keys()


@pytest.mark.parametrize(
    "package", [name for name in MODULES if ("harness.lazy", "lazy_exports") in imports_of(name)]
)
def test_an_interface_serves_its_names_and_lists_none_that_is_unused(package):
    used = {name for module in MODULES for home, name in imports_of(module) if home == package}
    interface = import_module(package)
    for home, name in imports_of(package):
        if home != "harness.lazy":
            assert getattr(interface, name) is getattr(import_module(home), name)
            assert name in used or package == "harness"


def test_every_class_says_what_it_is_and_has_a_name_of_its_own():
    homes, undocumented = defaultdict(set), []
    for module, nodes in MODULES.items():
        for node in (node for node in nodes if isinstance(node, ast.ClassDef)):
            # Each platform has its own version of a few classes.
            homes[node.name.lstrip("_")].add(module.replace(".windows.", ".posix."))
            undocumented += [] if ast.get_docstring(node) else [f"{module}.{node.name}"]
    assert undocumented == []
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}
