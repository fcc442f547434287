"""The package's layers, and what importing it costs."""

import ast

import pytest

from tests.conftest import ROOT

# A module imports only from its own layer and those before it.
LAYERS = [
    "errors extras values streams local_code fingerprint interfaces quantities arguments derived"
    " levels usercode rounding",
    "analysis",
    "store",
    "execution",
    "results",
    "study",
    "plot",
    "report testing",
    "backends",
    "generators",
    "cli __main__",
]
LAYER = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
LATE_IMPORT = "results", "sbcray.report.page"  # inside Results.report
SOURCES = [
    path
    for folder in ("sbcray", "backends", "generators")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if path != ROOT / "sbcray/__init__.py"
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    for path in SOURCES:
        part = next(p for p in path.relative_to(ROOT).with_suffix("").parts if p != "sbcray")
        for name in imports(path):
            top, _, rest = name.partition(".")
            if top == "sbcray" and rest and (part, name) != LATE_IMPORT:
                assert LAYER[rest.partition(".")[0]] <= LAYER[part], f"{path} imports {name}"
            assert top != "ray" or part == "execution", f"{path} imports Ray"
            if part == "analysis":
                assert top not in ("matplotlib", "pathlib", "os", "pyarrow"), (
                    f"{path} imports {name}"
                )


@pytest.mark.parametrize(
    "program",
    [
        "import sbcray; from sbcray.backends import *; from sbcray.generators import *; "
        "sbcray.Study",
        "import sbcray; from benchmarks.toys import *\n"
        "sbcray.Study(normal, exact, store='s').run(3, workers=0)\n"
        "sbcray.Study(normal, exact, store='s').run(3); str(sbcray.load('s'))",
    ],
    ids=["import", "inline run, idle resume and load"],
)
def test_no_heavy_library_is_loaded_without_need(scripts, program):
    loaded = scripts.run(program + "\nimport sys; print(*sys.modules)").split()
    assert "sbcray.study" in loaded
    assert not {"ray", "matplotlib", "stanli", "cmdstanpy", "pymc", "jax", "bambi"} & set(loaded)
