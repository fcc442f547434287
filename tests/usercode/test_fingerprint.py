"""What changes a fingerprint, and what must not."""

import ctypes
import dataclasses
import functools
import importlib
import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbcray
from sbcray.backends import Stan
from sbcray.backends.budgets import Budget
from sbcray.usercode.fingerprint import fingerprint, reach


# Each layer wraps a function of x so that it adds k, and keeps k in a place of its own.
def in_closure(f, k):
    return lambda x: f(x) + k


def in_default(f, k):
    return lambda x, k=k: f(x) + k


def in_keyword_default(f, k):
    return lambda x, *, k=k: f(x) + k


def in_code(f, k):
    return eval(f"lambda x: f(x) + {k}", {"f": f})


def in_global(f, k):
    return eval("lambda x: f(x) + k", {"f": f, "k": k})


def in_global_by_name(f, k):
    return eval("lambda x: f(x) + globals()['k']", {"f": f, "k": k})


def in_function_attribute(f, k):
    def layer(x):
        return f(x) + layer.k

    layer.k = k
    return layer


def added(f, k, x):
    return f(x) + k


def in_partial(f, k):
    return functools.partial(added, f, k)


def in_updated_partial(f, k):
    return functools.update_wrapper(in_partial(f, k), added)


def in_wraps(f, k):
    return functools.wraps(f, updated=())(in_closure(f, k))


def logged(method):
    @functools.wraps(method)
    def wrapper(*arguments):
        return method(*arguments)

    return wrapper


class Adder:
    def __init__(self, f, k):
        self.f, self.k = f, k

    @logged
    def add(self, x):
        return self.f(x) + self.k

    @functools.cached_property
    def amount(self):
        return self.k

    def __call__(self, x):
        return self.f(x) + self.amount


class Unpicklable:
    __slots__ = ("f", "k")

    def __init__(self, f, k):
        self.f, self.k = f, k

    def __reduce__(self):
        raise TypeError

    def __call__(self, x):
        return self.f(x) + self.k


def in_decorated_method(f, k):
    return Adder(f, k).add


def in_assigned_cache(f, k):
    adder = Adder(f, 0)
    adder.amount = k + 100
    return adder


def in_foreign_method(f, k):
    return types.MethodType(lambda self, x: self(x) + k, f)


def in_made_dataclass(f, k):
    kind = dataclasses.make_dataclass("Made", [], namespace={"k": k})
    return lambda x: f(x) + kind.k


def module_with(k):
    module = types.ModuleType("settings")
    module.k = k
    return module


def in_module_in_partial(f, k):
    return functools.partial(lambda module, x: f(x) + module.k, module_with(k))


def in_module_in_dict(f, k):
    modules = {"chosen": module_with(k)}
    return lambda x: f(x) + modules["chosen"].k


def in_module_by_getattr(f, k):
    module, name = module_with(k), "k"
    return lambda x: f(x) + getattr(module, name)


def in_frompyfunc(f, k):
    return np.frompyfunc(in_closure(f, k), 1, 1)


def in_vectorize(f, k):
    vectorized = np.vectorize(in_closure(f, k))
    return lambda x: int(vectorized(x))


def in_lru_cache(f, k):
    return functools.lru_cache(in_closure(f, k))


def in_singledispatch(f, k):
    dispatcher = functools.singledispatch(lambda x: None)
    dispatcher.register(int, in_closure(f, k))
    return dispatcher


def in_frame(f, k):
    frame = pd.DataFrame({"k": pd.array([k, None], dtype="Int64")})
    return lambda x: f(x) + int(frame.loc[0]["k"])


def in_set(f, k):
    adders = frozenset([in_closure(f, k), abs])
    return lambda x: sum(adder(x) for adder in adders)


LAYERS = [Adder, Unpicklable, *(v for name, v in list(globals().items()) if name[:3] == "in_")]
STACKS = st.lists(st.tuples(st.sampled_from(LAYERS), st.integers(0, 5)), min_size=1, max_size=4)


def built(stack):
    function = abs
    for layer, k in stack:
        function = layer(function, k)
    return function


@given(STACKS, st.data())
def test_a_change_that_alters_the_output_alters_the_fingerprint(stack, data):
    where = data.draw(st.integers(0, len(stack) - 1))
    layer, k = stack[where]
    changed = [*stack[:where], (layer, k + data.draw(st.integers(1, 3))), *stack[where + 1 :]]
    assert built(changed)(1) != built(stack)(1)
    assert fingerprint(built(changed)) != fingerprint(built(stack))


@given(STACKS)
def test_building_it_again_and_calling_it_change_nothing(stack):
    used = built(stack)
    used(1)
    assert fingerprint(used) == fingerprint(built(stack))


@pytest.mark.parametrize("layer", LAYERS)
def test_every_layer_counts_by_itself(layer):
    used = layer(abs, 1)
    used(1)
    assert fingerprint(used) == fingerprint(layer(abs, 1)) != fingerprint(layer(abs, 2))


def test_a_cached_property_that_outlived_a_change_counts():
    stale = Adder(abs, 1)
    stale(0)
    stale.k = 2
    assert stale(0) != Adder(abs, 2)(0)
    assert fingerprint(stale) != fingerprint(Adder(abs, 2))


def test_numpyros_handlers_count_and_warm_compilers_do_not():
    jax, numba = pytest.importorskip("jax"), pytest.importorskip("numba")
    from numpyro import handlers
    from numpyro.infer.reparam import LocScaleReparam

    def model(x):
        return 2 * x

    def variants():
        for k in (0.25, 0.5):
            yield handlers.scale(model, scale=k)
            yield handlers.reparam(model, config={"z": LocScaleReparam(k)})
            yield handlers.seed(model, int(4 * k))
            yield jax.jit(in_closure(model, k))
            yield jax.vmap(model, in_axes=int(4 * k))
            yield numba.njit(model, fastmath=k > 0.3)
            rule = jax.custom_jvp(model)
            rule.defjvp(in_closure(abs, k))
            yield rule

    prints = [fingerprint(variant) for variant in variants()]
    assert len(set(prints)) == len(prints)
    assert prints == [fingerprint(variant) for variant in variants()]
    for compiled in (jax.jit(model), numba.njit(model)):
        cold = fingerprint(compiled)
        compiled(1.0)
        assert fingerprint(compiled) == cold


def test_hidden_state_never_passes_for_the_same_but_a_lock_does():
    assert fingerprint(threading.Lock(), sys.stderr) == fingerprint(threading.Lock(), sys.stderr)
    for hidden in (ctypes.pointer(ctypes.c_int(1)), (x for x in [1])):
        assert fingerprint(hidden) != fingerprint(hidden)


def test_a_file_that_is_held_open_counts_by_its_text(tmp_path):
    def holding(text):
        (tmp_path / "sd").write_text(text)
        with (tmp_path / "sd").open() as file:
            return fingerprint(file)

    assert holding("1") == holding("1") != holding("2")


def test_functions_of_one_name_in_two_libraries_differ():
    import cmath
    import math

    from scipy.special import expit

    assert fingerprint(math.sqrt) != fingerprint(cmath.sqrt)
    assert "scipy" in reach(expit).libraries


def test_reading_a_frame_changes_nothing_and_editing_any_column_does():
    def frame():
        columns = {
            "count": pd.array([1, None], dtype="Int64"),
            "day": pd.date_range("2020-01-01", periods=2),
            "time": pd.date_range("2020-01-01", periods=2, tz="UTC"),
            "group": pd.Categorical(["a", "b"]),
            "label": ["x", "y"],
            "flag": pd.array([True, None]),
        }
        return pd.DataFrame(columns)

    read = frame()
    read.loc[0], read.describe(), read.groupby("group").size()
    assert fingerprint(read) == fingerprint(frame())
    for column in read:
        edited = frame()
        edited.loc[1, column] = edited.loc[0, column]
        assert fingerprint(edited) != fingerprint(read)


def test_an_environment_variable_counts_if_it_is_read(monkeypatch):
    import os

    def scale():
        return os.environ["SCALE"]

    prints = []
    for name, value in [("SCALE", "1"), ("UNREAD", "1"), ("SCALE", "2")]:
        monkeypatch.setenv(name, value)
        prints.append(fingerprint(scale))
    assert prints[0] == prints[1] != prints[2]


def test_sbcrays_own_modules_and_internal_names_do_not_count(monkeypatch):
    def prints():
        program = "parameters { real mu; } model { mu ~ normal(0, 1); }"
        held = Stan, sbcray.Fit, Stan(program), Budget(1, 2, 3), sbcray.vectorized(abs)
        return list(map(fingerprint, held))

    before = prints()
    for cls in (Stan, sbcray.Fit, Budget, sbcray.vectorized):
        monkeypatch.setattr(cls, "__module__", "sbcray.elsewhere")
    assert prints() == before

    def internal(name, attribute):
        instance = type(name, (), {"__module__": "sbcray.anywhere"})()
        setattr(instance, attribute, abs)
        return fingerprint(instance)

    assert internal("Old", "old") == internal("New", "new")


def test_a_built_in_backend_that_a_function_holds_counts_with_its_file(tmp_path):
    def holding(sd):
        (tmp_path / "m.stan").write_text(
            f"parameters {{ real m; }} model {{ m ~ normal(0, {sd}); }}"
        )
        return fingerprint(in_closure(abs, Stan(tmp_path / "m.stan")))

    assert holding(1) == holding(1) != holding(2)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """The fingerprint of ``main.backend`` among these files, as a new process would take it."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fingerprint_of(files, folder="project", main="main"):
        for name, text in files.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        tops = {name.partition("/")[0].removesuffix(".py") for name in files}
        with monkeypatch.context() as patch:
            patch.syspath_prepend(tmp_path / folder)
            try:
                return fingerprint(importlib.import_module(main).backend)
            finally:
                for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
                    del sys.modules[name]

    return fingerprint_of


@pytest.mark.parametrize(
    "main",
    [
        "import functools, prior_a\nbackend = functools.partial(lambda m: m.sd(), prior_a)",
        "import prior_a\ndef backend(m=prior_a): return m.sd()",
        "import prior_a\nALL = {'a': prior_a}\ndef backend(): return ALL['a'].sd()",
        "import prior_a\ndef backend(name='sd'): return getattr(prior_a, name)()",
        "import prior_a\ndef use(m): return m.sd()\ndef backend(): return use(prior_a)",
        "import prior_a\nclass B:\n  m = prior_a\nbackend = B()",
        "def backend():\n  import prior_a as p\n  return vars(p)['sd']()",
        "def backend():\n  from prior_a import sd\n  return sd()",
        "def backend():\n  import pack.sd as s\n  return s.SD",
        "def backend():\n  from pack import sd\n  return sd.SD",
        "import importlib\ndef backend(): return importlib.import_module('prior_a').sd()",
        "from importlib import import_module as load\nbackend = lambda k='a': load(f'prior_{k}')",
        "import importlib\nbackend = lambda k='sd': importlib.import_module(f'pack.{k}')",
        "import sys, prior_a\ndef backend(): return sys.modules['prior_a'].sd()",
    ],
)
def test_the_users_module_counts_however_it_is_reached(imported, main):
    def with_sd(sd):
        prior = "from pack.sd import SD\ndef sd(): return SD"
        files = {"prior_a.py": prior, "pack/__init__.py": "", "pack/sd.py": f"SD = {sd}"}
        return imported(files | {"main.py": main})

    assert with_sd(1) == with_sd(1) != with_sd(2)


def test_a_script_that_some_text_happens_to_name_is_not_run(imported):
    main = "import importlib\ndef backend(d): return importlib.import_module(d['data'])"
    assert imported({"main.py": main, "data.py": "raise SystemExit"})


PROJECT = '''
import dataclasses, logging
from pathlib import Path
import sbcray

ROOT = Path(__file__).parents[1]
DATA, SCRIPT_FOLDER = ROOT / "a.csv", str(Path(__file__).parent)
log = logging.getLogger(__name__)

@dataclasses.dataclass
class Mine(sbcray.Backend):
    """Words."""
    file: Path = ROOT / "b.csv"

    def fit(self, data, rng):
        """Words."""
        log.info(DATA, SCRIPT_FOLDER, super().label)
        return None

backend = Mine()
'''


def test_docstrings_and_the_place_of_a_module_change_nothing(imported):
    original = imported({"main.py": PROJECT})
    assert imported({"main.py": PROJECT.replace("Words", "Other words")}) == original
    assert imported({"main.py": PROJECT.replace('"""Words."""', "")}) == original
    assert imported({"main.py": PROJECT}, folder="moved/project") == original
    assert imported({"other.py": PROJECT}, main="other") == original
    for file in ("a.csv", "b.csv"):
        assert imported({"main.py": PROJECT.replace(file, "c.csv")}) != original
