"""The time and memory of `from_draws`, of a batched backend, and of printing large results."""

import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
import pyarrow as pa

import sbcray
from benchmarks import toys

BLOCK_SECONDS = 0.5


def normal_arrays(n, draws, size):
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(n, size))
    x = rng.normal(theta)
    return theta, rng.normal(x[:, None] / 2, 0.5**0.5, (n, draws, size)), x


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def peak_bytes(function):
    """Of NumPy, Python and Arrow, beyond what they held before."""
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    KEPT.append(pool)
    pa.set_memory_pool(pool)
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    tracemalloc.stop()
    pa.set_memory_pool(usual)
    return peak


KEPT = []  # a pool must outlive the buffers that came from it


def from_draws():
    arrays = normal_arrays(10_000, 1000, 10)
    sbcray.from_draws(*(array[:20] for array in arrays))  # the imports
    sort = seconds(lambda: np.sort(arrays[1], axis=1))
    ours = seconds(lambda: sbcray.from_draws(*arrays).verdict)
    extra = peak_bytes(lambda: sbcray.from_draws(*arrays).verdict) / arrays[1].nbytes
    return f"{ours:.1f} s, {ours / sort:.1f} times NumPy's sort; {extra:.2f} of the input's memory"


def batched():
    def fit(data, rng):
        ends = time.perf_counter() + BLOCK_SECONDS
        draws = rng.normal(data["y"].sum(axis=1, keepdims=True) / 11, 11**-0.5, (256, 1000))
        while time.perf_counter() < ends:
            pass
        return {"mu": draws}

    study = sbcray.Study(toys.normal, sbcray.batched(fit), seed=1)
    blocks = 20
    whole = seconds(lambda: study.run(256 * blocks, workers=0, progress=False))
    return f"{blocks * BLOCK_SECONDS / whole:.0%} of a run's time is in the function"


def printing(results):
    with tempfile.TemporaryDirectory() as folder:
        results.save(f"{folder}/store")
        loaded = sbcray.load(f"{folder}/store")
        held = loaded.view.stats.memory_usage(deep=True).sum()
        times = peak_bytes(lambda: str(loaded)) / held
        return f"printing takes {times:.1f} times the stats' {held / 1e6:.0f} MB"


def many_fits():
    return printing(sbcray.from_draws(*normal_arrays(200_000, 20, 1)))


def many_labels():
    def generator(rng):
        coords = {"z": [rng.integers(10**9, size=50)]}
        return sbcray.Simulation({"z": rng.normal(size=50)}, {}, coords=coords)

    study = sbcray.Study(
        generator, lambda data, rng: {"z": rng.normal(size=(99, 50))}, keep_draws=False
    )
    return printing(study.run(1000, workers=0, progress=False))


def wide_stopping():
    def generator(rng):
        z = rng.normal(size=1000)
        return {"z": z}, {f"y{item}": rng.normal(z[item], 1, 2) for item in range(500)}

    def fit(data, rng):
        sums = np.r_[[data[f"y{item}"].sum() for item in range(500)], np.zeros(500)]
        precision = np.repeat([3, 1], 500)
        return {"z": rng.normal(sums / precision, precision**-0.5, (99, 1000))}

    def run(early):
        study = sbcray.Study(generator, fit, seed=1, keep_draws=False)
        return seconds(lambda: str(study.run(100, workers=0, progress=False, stop_early=early)))

    usual = run(False)
    times = run(True) / usual
    return f"1,000 quantities and 500 items: {usual:.1f} s; stop_early takes {times:.1f} times that"


CASES = {f.__name__: f for f in (from_draws, batched, many_fits, many_labels, wide_stopping)}

if __name__ == "__main__":
    if sys.argv[1:]:
        print(f"{sys.argv[1]}: {CASES[sys.argv[1]]()}", flush=True)
    for name in () if sys.argv[1:] else CASES:
        subprocess.run([sys.executable, "-m", "benchmarks.arrays", name], check=True)
