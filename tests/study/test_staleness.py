"""Old fits never pass for new ones, and unchanged code never pays twice."""

import ctypes
import os
import sys

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from sbcray.backends import Stan
from sbcray.generators import Posterior
from sbcray.store.folder import Disk
from sbcray.store.manifest import read_manifest
from sbcray.streams import sim_of
from sbcray.study import replay, staleness
from sbcray.study.learning import FIRST_EXAMPLE
from sbcray.usercode import libraries
from sbcray.usercode.fingerprint import fingerprint
from tests.conftest import ROOT, run

MAIN = """
    import functools, dataclasses, re
    import numpy as np
    import helpers
    from helpers import shifted

    WIDTH = 1.0
    NAMES = {"mu", "sigma", "tau"}
    TABLE = np.array([1.0, 2.0])

    @functools.lru_cache
    def cached():
        return 3.0

    @dataclasses.dataclass
    class Settings:
        steps: int

        @property
        def size(self):
            return 4.0

    def make(closed):
        settings = Settings(5)

        def fit(data, rng, default=6.0):
            import lazy
            total = WIDTH + closed + default + cached() + settings.size + TABLE.sum() + len(NAMES)
            return shifted(total) + helpers.SCALE + lazy.inner() + sum(x * 7.0 for x in data)

        return fit

    backend = functools.partial(make(8.0), default=9.0)
"""
FILES = {
    "main.py": MAIN,
    "helpers.py": "SCALE = 10.0\nUNUSED = 0\n"
    "def deep(): return 11.0\ndef shifted(x): return x + deep()",
    "lazy.py": "def inner(): return 12.0",
}


def fingerprint_after(scripts, monkeypatch, old="", new=""):
    for name, text in FILES.items():
        scripts.write(name, text.replace(old, new))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(scripts.folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            return fingerprint(__import__("main").backend)
        finally:
            for name in FILES:
                sys.modules.pop(name.removesuffix(".py"), None)


@pytest.mark.parametrize(
    "old",
    [
        "WIDTH = 1",
        "[1.0, 2",
        "return 3",
        "return 4",
        "Settings(5",
        "default=6",
        "x * 7",
        "make(8",
        "default=9",
        "SCALE = 10",
        "return 11",
        "return 12",
    ],
)
def test_an_edit_to_anything_that_a_function_uses_is_noticed(scripts, monkeypatch, old):
    before = fingerprint_after(scripts, monkeypatch)
    assert fingerprint_after(scripts, monkeypatch, old, old + "1") != before


@pytest.mark.parametrize(
    ("old", "new"),
    [("UNUSED = 0", "UNUSED = 1"), ("    WIDTH = 1.0", "    # note\n\n    WIDTH = 1.0")],
)
def test_comments_and_unused_code_change_nothing(scripts, monkeypatch, old, new):
    assert fingerprint_after(scripts, monkeypatch, old, new) == fingerprint_after(
        scripts, monkeypatch
    )


def test_a_fresh_process_gives_the_same_fingerprint(scripts, monkeypatch):
    expected = fingerprint_after(scripts, monkeypatch)
    for seed in "12":
        scripts.environment["PYTHONHASHSEED"] = seed
        text = (
            "import main; from sbcray.usercode.fingerprint import *; main.cached(); "
            "print(fingerprint(main.backend))"
        )
        assert scripts.run(text).strip() == expected


def test_a_changed_backend_starts_new_fits_and_the_old_ones_stay(tmp_path, caplog):
    first = run(toys.normal, toys.distorted(shift=0), 10, store=tmp_path)
    assert not caplog.text
    second = run(toys.normal, toys.distorted(shift=5), 10, store=tmp_path)
    assert "The backend changed" in caplog.text
    assert (second.stats["truth"] == first.stats["truth"]).all()
    assert (second.stats["mean"] > first.stats["mean"] + 1).all()
    assert sbcray.load(tmp_path).stats.equals(second.stats)
    assert run(toys.normal, toys.distorted(shift=0), 10, store=tmp_path).fits.equals(first.fits)


def test_a_changed_derived_quantity_is_not_answered_from_the_store(tmp_path):
    for factor in (1, 2):
        stats = run(
            toys.normal, toys.exact, 3, store=tmp_path, derived={"d": lambda mu, k=factor: k * mu}
        ).stats
        truths = stats.pivot(index="sim", columns="variable", values="truth")
        assert (truths["d"] == factor * truths["mu"]).all()


def clipped(limit):
    def generator(rng):
        truth, data = toys.normal(rng)
        return truth, {"y": np.minimum(data["y"], limit)}

    return generator


def test_a_generator_that_changed_in_one_simulation_is_refused(tmp_path):
    study = sbcray.Study(toys.normal, toys.exact, seed=1, store=tmp_path)
    before = study.run(200, workers=0, progress=False)
    highest = [simulation.data["y"].max() for simulation in study.simulations(200)]
    with pytest.raises(sbcray.SBCError, match=f"changed: simulation {np.argmax(highest)} "):
        run(clipped(max(highest) - 1e-6), toys.exact, 300, store=tmp_path)
    assert run(clipped(np.inf), toys.exact, 200, store=tmp_path).fits.equals(before.fits)


def test_a_change_in_a_file_that_the_generator_reads_is_refused(tmp_path):
    def generator(rng):
        return {"mu": rng.normal(0, float((tmp_path / "sd").read_text()))}, {"y": [0.0]}

    (tmp_path / "sd").write_text("1")
    run(generator, toys.exact, 10, store=tmp_path / "store")
    (tmp_path / "sd").write_text("2")
    with pytest.raises(sbcray.SBCError, match="generator has changed"):
        run(generator, toys.exact, 10, store=tmp_path / "store")


def test_a_file_that_affects_one_simulation_is_noticed_at_any_n(tmp_path):
    limit, store = tmp_path / "limit", tmp_path / "store"

    def generator(rng):
        return clipped(float(limit.read_text()))(rng)

    limit.write_text("inf")
    run(generator, toys.exact, 250, store=store)
    simulations = sbcray.Study(generator, toys.exact, seed=1).simulations(250)
    highest = [simulation.data["y"].max() for simulation in simulations]
    limit.write_text(str(max(highest) - 1e-6))
    for n in (250, 251):
        with pytest.raises(sbcray.SBCError, match=f"simulation {np.argmax(highest)} .* a file"):
            run(generator, toys.exact, n, store=store)
    assert len(sbcray.load(store).fits) == 250


def test_a_replay_takes_a_sample_but_is_whole_before_new_simulations_join(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_SAMPLED", 100)
    log = tmp_path / "log"

    def generator(rng):
        with log.open("a") as file:
            print(sim_of(rng), file=file)
        return toys.normal(rng)

    def drawn(n):
        log.write_text("")
        run(generator, toys.exact, n, store=tmp_path / "store")
        return {sim for sim in map(int, log.read_text().split()) if sim < FIRST_EXAMPLE}

    drawn(300)
    assert drawn(300) == set(range(0, 300, 3))
    assert drawn(301) == set(range(301))


class Opaque(sbcray.Backend):
    def __init__(self, shift):
        self.shift = shift

    def fingerprint(self):
        return "the same"

    def fit(self, data, rng):
        return sbcray.Fit.of_independent({"mu": np.full(5, self.shift)})


def test_backends_that_look_alike_keep_their_own_fits_in_any_order(tmp_path):
    backends = {"a": Opaque(1.0), "b": Opaque(2.0)}
    for names in ("ab", "ba", "b", "a"):
        stats = run(toys.normal, {k: backends[k] for k in names}, 2, store=tmp_path).stats
        means = stats.groupby("backend", observed=True)["mean"].mean().to_dict()
        assert means == {name: backends[name].shift for name in names}
    assert len(read_manifest(Disk(tmp_path)).sets) == 2


def test_what_a_subclass_adds_to_a_built_in_backend_counts(tmp_path):
    class Fixed(Stan):
        def fit(self, data, rng):
            return sbcray.Fit.of_independent({"mu": np.full(5, self.value)})

        def log_density(self, data, truth, fit):
            return None

    for value in (1.0, 2.0):
        backend = Fixed("parameters { real mu; } model { mu ~ normal(0, 1); }")
        backend.value = value
        assert run(toys.normal, backend, 1, store=tmp_path).stats["mean"].tolist() == [value]


def test_a_backend_with_hidden_state_refits_and_says_why(tmp_path, caplog):
    pointer = ctypes.pointer(ctypes.c_double())
    for value in (1.0, 2.0):
        pointer[0] = value
        results = run(toys.normal, lambda data, rng: {"mu": pointer[:1]}, 1, store=tmp_path)
        assert results.stats["mean"].tolist() == [value]
    assert "LP_c_double" in caplog.text


def test_another_ranking_refits_and_is_not_pooled(tmp_path, monkeypatch, caplog):
    before = run(toys.normal, toys.exact, 3, store=tmp_path)
    assert len(sbcray.combine(before, run(toys.normal, toys.exact, 3, seed=2)).fits) == 6
    monkeypatch.setattr(staleness, "RANKING_VERSION", staleness.RANKING_VERSION + 1)
    run(toys.normal, toys.exact, 3, store=tmp_path)
    assert "ranked by another version of sbcray" in caplog.text
    assert len(read_manifest(Disk(tmp_path)).sets) == 2
    with pytest.raises(sbcray.SBCError, match="versions that ran it differ"):
        sbcray.combine(before, run(toys.normal, toys.exact, 3, seed=2))


def test_the_manifest_keeps_the_versions_that_made_the_fits(tmp_path, monkeypatch):
    def recorded(version, n):
        monkeypatch.setattr(staleness, "versions", lambda names: dict.fromkeys(names, version))
        run(toys.normal, toys.exact, n, store=tmp_path)
        [made] = read_manifest(Disk(tmp_path)).sets.values()
        return made.versions["sbcray"]

    assert recorded("1", 2) == recorded("2", 2) == "1"
    assert recorded("3", 4) == recorded("3", 5) == "1, 3"


def install(scripts, distribution, module, version, text, folder="site-packages"):
    """As pip would, and with the source outside site-packages for an editable install."""
    metadata = scripts.folder / "site-packages" / f"{distribution}-0.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
    (metadata / "top_level.txt").write_text(module)
    (scripts.folder / folder).mkdir(exist_ok=True)
    scripts.write(f"{folder}/{module}.py", text)
    paths = ROOT, scripts.folder / "site-packages", scripts.folder / folder
    scripts.environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))


def test_an_upgrade_refits_and_no_library_is_imported_to_learn_its_version(scripts):
    program = """
        import sys, sbcray
        from benchmarks.toys import normal

        def fit(data, rng):
            from sampler import VALUE
            return {"mu": [VALUE]}

        results = sbcray.Study(normal, fit, store="store").run(1, workers=1)
        print(*results.stats["mean"], "sampler" in sys.modules)
    """
    outputs = []
    for version in (1, 1, 2):
        install(scripts, "py_sampler", "sampler", version, f"VALUE = {version}")
        outputs += scripts.run(program).split()
    assert outputs == ["1.0", "False", "1.0", "False", "2.0", "False"]
    sets = read_manifest(Disk(scripts.folder / "store")).sets.values()
    assert [made.versions["py_sampler"] for made in sets] == ["1", "2"]


@pytest.mark.slow
def test_workers_run_an_editable_package_as_this_process_holds_it(scripts):
    source = "SHIFT = 1\ndef value(): return SHIFT\ndef fit(data, rng): return {'mu': [value()]}\n"
    install(scripts, "lab", "lab", 1, source, folder="src")
    output = scripts.run("""
        import importlib, pathlib, threading, sbcray, lab
        from benchmarks.toys import normal

        def by_attribute(data, rng):
            return {"mu": [lab.SHIFT]}

        def by_import(data, rng):
            from lab import value
            return {"mu": [value()]}

        def by_name(data, rng):
            return {"mu": [importlib.import_module("lab").value()]}

        def means(*backends):
            found = set()
            for backend in backends or (lab.fit, by_attribute, by_import, by_name):
                for workers in (0, 1):
                    results = sbcray.Study(normal, backend).run(1, workers=workers)
                    found.update(results.stats["mean"])
            print(*found)

        means(lab.fit)
        lab.SHIFT = 2
        means()
        lab.SHIFT = 1
        file = pathlib.Path(lab.__file__)
        file.write_text(file.read_text().replace("SHIFT = 1", "SHIFT = 33"))
        means()
        importlib.reload(lab)
        lab.lock = threading.Lock()
        means(by_attribute)
        lab.SHIFT = 4
        try:
            means(by_attribute)
        except sbcray.SBCError as error:
            print(error)
    """).splitlines()
    assert output[:4] == ["1.0", "2.0", "1.0", "33.0"]
    assert output[4].startswith('The editable package "lab" is not the same')


@pytest.mark.slow
def test_libraries_settings_reach_the_workers_and_the_key(scripts):
    pytest.importorskip("jax"), pytest.importorskip("pytensor")
    output = scripts.run("""
        import jax, pytensor, sbcray
        from benchmarks import toys

        def jax_bytes(data, rng):
            return {"mu": [jax.numpy.zeros(1).itemsize]}

        def meddling(data, rng):
            jax.config.update("jax_enable_x64", True)
            return {"mu": [0]}

        def pytensor_bits(rng):
            return {"mu": int(pytensor.config.floatX[-2:]) + rng.uniform()}, {"y": [0.0]}

        def show(generator, backend, column, store=None):
            study = sbcray.Study(generator, backend, store=store)
            results = study.run(1, workers=1, address="local")
            print(int(results.stats[column].item()), len(results.view.readers[0].manifest.sets))

        show(toys.normal, toys.exact, "max_rank", "plain")
        show(toys.normal, meddling, "mean")
        show(toys.normal, jax_bytes, "mean", "jax")
        jax.config.update("jax_enable_x64", True)
        pytensor.config.floatX = "float32"
        show(toys.normal, jax_bytes, "mean", "jax")
        show(pytensor_bits, toys.exact, "truth")
        show(toys.normal, toys.exact, "max_rank", "plain")
    """).splitlines()
    assert output[2:5] == ["4 1", "8 2", "32 1"]
    assert output[5] == output[0]


@pytest.mark.slow
def test_a_generator_that_loops_over_a_set_has_that_named(scripts):
    program = """
        import os, sys, sbcray

        def generator(rng):
            return {name: rng.normal() for name in set("abcdefgh")}, {}

        def fit(data, rng):
            return {name: rng.normal(size=9) for name in "abcdefgh"}

        os.environ["PYTHONHASHSEED"] = "3"  # the workers'
        study = sbcray.Study(generator, fit, seed=1, store="store")
        for workers, address in ((0, None), (1, "local")):
            try:
                study.run(2 + workers, workers=workers, address=address)
            except sbcray.SBCError as error:
                print(error)
    """
    scripts.environment["PYTHONHASHSEED"] = "1"
    [in_a_worker] = scripts.run(program).splitlines()
    scripts.environment["PYTHONHASHSEED"] = "2"
    resumed, _ = scripts.run(program).splitlines()
    assert "in a worker" in in_a_worker
    assert all("loops over a set" in message for message in (in_a_worker, resumed))
    assert len(sbcray.load(scripts.folder / "store").fits) == 2


@pytest.mark.slow
def test_the_order_of_a_set_is_refused_before_any_fit_only_if_it_matters(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    names = {"alpha", "beta", "sigma"}

    def study(ordered):
        def generator(rng):
            return {name: rng.normal() for name in ordered(names)}, {}

        return run(generator, lambda data, rng: dict.fromkeys(names, (0, 1)), 2, store=tmp_path)

    with pytest.raises(sbcray.SBCError, match="loops over a set"):
        study(list)
    assert not list(tmp_path.iterdir())
    assert study(sorted).fits["status"].tolist() == ["ok", "ok"]


def test_a_cached_helper_reaches_a_worker_as_it_is_loaded(scripts):
    helper = "import functools\n@functools.cache\ndef up(n): return n and up(n - 1) + {}"
    scripts.write("helper.py", helper.format(1))
    scripts.run("""
        import pathlib, helper
        from sbcray.usercode.shipping import pack
        pathlib.Path("payload").write_bytes(pack(lambda: helper.up(3)))
    """)
    scripts.write("helper.py", helper.format(100))
    output = scripts.run("""
        from sbcray.usercode.shipping import unpack
        print(unpack(open("payload", "rb").read())())
    """)
    assert output.split() == ["3"]


def test_truths_that_are_kept_under_another_key_are_fitted_again_and_accepted(tmp_path):
    def more(draw, observed, rng):
        return {"y": rng.normal(draw["mu"], 1, 2)}

    generator = Posterior(toys.exact, {"y": [0.0, 1.0]}, more)
    before = run(generator, toys.exact, 3, store=tmp_path)
    [kept] = (tmp_path / "cache").iterdir()
    kept.rename(kept.with_stem("0" * 16))
    assert run(generator, toys.exact, 4, store=tmp_path).fits[:3].equals(before.fits)


def test_a_stan_study_does_not_read_every_distribution(monkeypatch):
    monkeypatch.setattr(libraries, "_distributions_by_module", pytest.fail)
    program = "parameters { real mu; } model { mu ~ normal(0, 1); }"
    results = run(lambda rng: ({"mu": np.exp(rng.normal())}, {}), Stan(program), 1)
    assert results.fits["status"].tolist() == ["ok"]
