"""The package's layers, and what importing it costs."""

import ast
import graphlib
import pkgutil
import re

import pytest

import sbcray
from tests.conftest import ROOT

# A module imports only from its own layer and those before it.
LAYERS = [
    "errors extras values streams model records",
    "usercode",
    "interfaces",
    "ranking store",
    "screen prediction",
    "analysis",
    "diagnosis",
    "jobs",
    "execution results",
    "plot",
    "report",
    "results.results",
    "study results.finished",
    "testing backends",
    "generators",
    "cli __main__",
]
LAYER = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
LIBRARIES = {
    "ray": "sbcray.execution.on_ray",
    **dict.fromkeys(["stanli", "cmdstanpy", "lark"], "sbcray.backends.stan"),
    **dict.fromkeys(["pymc", "pytensor", "nutpie", "bambi"], "sbcray.backends.pymc"),
    **dict.fromkeys(["numpyro", "jax"], "sbcray.backends.numpyro"),
    "matplotlib": "sbcray.plot",
    **dict.fromkeys(["boto3", "botocore"], "sbcray.store.bucket"),
}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["sbcray", *(part for part in parts if part not in ("sbcray", "__init__"))])


SOURCES = {
    module_name(path): path
    for folder in ("sbcray", "backends", "generators")
    for path in sorted((ROOT / folder).rglob("*.py"))
}
for package in ("sbcray", "sbcray.results"):  # these only list public names
    del SOURCES[package]


def imports(module):
    """Every module that it imports, inside functions too."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                yield member if member in SOURCES else node.module


OURS = {module: set(imports(module)) & SOURCES.keys() for module in SOURCES}


def part_of(module):
    """What users call in `results` has a later layer than the rows that it reads."""
    names = module.split(".")[1:3]
    return ".".join(names) if ".".join(names) in LAYER else names[0]


def test_imports_point_one_way_and_make_no_circle():
    parts = {}
    for module, imported in OURS.items():
        part = part_of(module)
        parts.setdefault(part, set()).update(set(map(part_of, imported)) - {part})
    for part, imported in parts.items():
        assert not {name for name in imported if LAYER[name] > LAYER[part]}, part
    for graph in (OURS, parts):
        graphlib.TopologicalSorter(graph).prepare()


def test_each_library_is_known_to_one_folder():
    for module in SOURCES:
        for name in imports(module):
            assert module.startswith(LIBRARIES.get(name.partition(".")[0], "")), (module, name)


def test_only_the_stan_simulator_among_generators_knows_a_library():
    for module, imported in OURS.items():
        if module.startswith("sbcray.generators.") and "stan_simulator" not in module:
            assert not [name for name in imported if name.startswith(tuple(LIBRARIES.values()))]


def test_the_picture_has_the_layers_in_their_order():
    picture = (ROOT / "docs/images/architecture.svg").read_text()
    boxes = re.findall(r'class="layer"[^>]*>([^<]*)<', picture)
    assert " ".join(boxes).replace(",", "").split() == list(LAYER)[:-1]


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


@pytest.mark.parametrize(
    "name", ["study.Study", "results.Results", "results.load", "results.combine"]
)
def test_names_that_a_released_api_page_showed_are_still_there(name):
    assert pkgutil.resolve_name(f"sbcray.{name}") is getattr(sbcray, name.partition(".")[2])
