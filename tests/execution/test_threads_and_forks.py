"""Studies in threads and in forked processes, which share what a process has only one of."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks import toys
from tests.conftest import need, run


def test_studies_in_threads_get_the_truths_that_their_seeds_give():
    def generator(rng):
        time.sleep(0.002)  # lets the other thread reseed the global generator
        mu = np.random.normal()
        return {"mu": mu}, {"y": np.random.normal(mu, 1, 10)}

    def truths(seed):
        return run(generator, toys.exact, 20, seed=seed).stats["truth"].tolist()

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(truths, [1, 2])) == [truths(1), truths(2)]


def test_workers_serve_threads_and_a_forked_pool_and_outlast_neither(scripts):
    need(hasattr(os, "fork"), "fork")
    output = scripts.run("""
        import multiprocessing, sys
        from concurrent.futures import ThreadPoolExecutor
        import sbcray
        from benchmarks.toys import exact, normal

        def means(seed, workers=1):
            study = sbcray.Study(normal, exact, seed=seed)
            return study.run(9, workers=workers, progress=False).stats["mean"].tolist()

        expected = [means(seed, workers=0) for seed in (1, 2)]
        with ThreadPoolExecutor(2) as threads:
            assert list(threads.map(means, [1, 2])) == expected
        [worker] = multiprocessing.active_children()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map(means, [1, 2]) == expected
        assert means(1) == expected[0]
        print(multiprocessing.active_children() == [worker], "ray" in sys.modules)
    """)  # this returns only once no process holds the script's output
    assert output.split() == ["True", "False"]


ON_RAY = """
    import multiprocessing, os
    from concurrent.futures import ThreadPoolExecutor
    import ray, sbcray
    from benchmarks.toys import exact, normal
    from sbcray.execution.progress import Progress

    def never_by_default(*arguments, init=ray.init, **options):
        if not options:
            os._exit(99)
        return init(*arguments, **options)

    def means(seed, **options):
        try:
            results = sbcray.Study(normal, exact, seed=seed).run(9, progress=False, **options)
        except sbcray.SBCError as error:
            return str(error)
        return results.stats["mean"].tolist()

    ray.init = never_by_default
    expected = [means(seed, workers=0) for seed in (1, 2)]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda seed: means(seed, workers=1), [1, 2])) == expected

    assert means(1, workers=1) == expected[0]
    node = ray.get_runtime_context().get_node_id()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(means, [1, 2]) == expected
        print(pool.apply(means, [1], {"timeout": 60}))
    for address in ("local", ray.get_runtime_context().gcs_address):
        assert means(2, workers=1, address=address) == expected[1]
    assert ray.get_runtime_context().get_node_id() == node

    Progress.tick = lambda self, finished: ray.shutdown()
    print(means(1, workers=1))
"""


@pytest.mark.slow
def test_ray_survives_threads_and_forks_and_never_starts_with_its_own_defaults(on_ray, scripts):
    need(hasattr(os, "fork"), "fork")
    forked, shut_down = scripts.run(ON_RAY).splitlines()
    assert 'get_context("spawn")' in forked
    assert shut_down.startswith("Ray was shut down during the run")
