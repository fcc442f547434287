"""A deferred module loads when it is used, and stays in its library's folder."""

import ast
import importlib.util
import pickle
import sys
from operator import attrgetter

import pytest

from sbcray.backends.deferred import Deferred
from tests.conftest import need
from tests.test_layout import LIBRARIES, OURS, SOURCES

FOLDERS = ["sbcray.backends.pymc", "sbcray.backends.numpyro"]


def test_using_a_module_loads_it_and_pickling_does_not(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    module = pickle.loads(pickle.dumps(Deferred("slow_to_load")))
    assert "slow_to_load" not in sys.modules
    assert module.answer == 42
    del sys.modules["slow_to_load"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_only_a_librarys_own_folder_names_its_modules(folder):
    for node in ast.walk(ast.parse(SOURCES[f"{folder}.library"].read_text())):
        if isinstance(node, ast.Call):
            assert LIBRARIES[node.args[0].value.partition(".")[0]] == folder
    for module, imported in OURS.items():
        assert f"{folder}.library" not in imported or module.startswith(folder)


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_the_library_has_every_name_that_is_taken_from_it(folder):
    name = folder.rpartition(".")[2]
    need(importlib.util.find_spec(name), name)
    library = importlib.import_module(f"{folder}.library")
    for module in (module for module in OURS if f"{folder}.library" in OURS[module]):
        for node in ast.walk(ast.parse(SOURCES[module].read_text())):
            names = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else [""]
            if all(map(str.isidentifier, names)) and names[0] in vars(library):
                attrgetter(".".join(names))(library)
