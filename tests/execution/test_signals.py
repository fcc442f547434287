"""A signal stops the run, whatever the code that it lands in makes of it."""

import os
import signal
import sys
import time

import pytest

import sbcray
from benchmarks import toys
from tests.conftest import run


@pytest.fixture(autouse=True)
def usual_handlers():
    """A shell's background jobs ignore SIGINT, and an earlier test's Ray may hold SIGTERM."""
    on_ctrl_c = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_sigterm = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    assert signal.signal(signal.SIGINT, on_ctrl_c) is signal.default_int_handler
    assert signal.signal(signal.SIGTERM, on_sigterm) is signal.SIG_DFL


def short_trace(draws):
    return {"mu": draws["mu"][:5]}


def another_error(draws):
    raise RuntimeError("Sampling was interrupted")


@pytest.mark.parametrize("reaction", [short_trace, another_error])
@pytest.mark.parametrize(
    ("sent", "ending"), [(signal.SIGINT, KeyboardInterrupt()), (signal.SIGTERM, SystemExit(143))]
)
def test_a_fit_that_catches_the_interrupt_is_not_stored(tmp_path, sent, ending, reaction):
    def sampler(data, rng):
        draws = toys.exact(data, rng)
        try:
            if sbcray.streams.sim_of(rng) == 1:
                signal.raise_signal(sent)
        except KeyboardInterrupt:
            return reaction(draws)
        return draws

    with pytest.raises(type(ending)) as caught:
        run(toys.normal, sampler, 5, store=tmp_path)
    assert caught.value.args == ending.args
    assert sbcray.load(tmp_path).fits["sim"].tolist() == [0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only a fork inherits a handler")
def test_a_process_that_a_fit_forks_can_be_terminated():
    def sampler(data, rng):
        if not (child := os.fork()):
            try:
                time.sleep(5)
            finally:
                os._exit(0)
        os.kill(child, signal.SIGTERM)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
        return toys.exact(data, rng)

    assert run(toys.normal, sampler, 20).fits["status"].tolist() == ["ok"] * 20


def test_a_program_that_handles_sigterm_itself_goes_on():
    def sampler(data, rng):
        signal.raise_signal(signal.SIGTERM)
        return toys.exact(data, rng)

    seen = []
    signal.signal(signal.SIGTERM, lambda *_: seen.append("SIGTERM"))
    fits = run(toys.normal, sampler, 3).fits
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert (len(seen), len(fits)) == (3, 3)


def test_sigterm_stops_the_embedded_stan_in_the_middle_of_a_fit(scripts):
    script = """
        import signal, threading, time, sbcray
        from benchmarks.toys import normal

        def terminate_while_stan_samples():
            while not type(getattr(signal.getsignal(signal.SIGINT), "__self__", 0)).__module__ \\
                    .startswith("stanli"):
                time.sleep(0.01)
            signal.raise_signal(signal.SIGTERM)

        program = "parameters { real mu; } model { mu ~ std_normal(); }"
        endless = sbcray.backends.Stan(program, warmup=2 * 10**9, draws=10, chains=1)
        threading.Thread(target=terminate_while_stan_samples, daemon=True).start()
        sbcray.Study(normal, endless).run(1, workers=0, progress=False)
    """
    driver = scripts.start(sys.executable, scripts.write("script.py", script))
    try:
        errors = driver.communicate(timeout=120)[1]
    finally:
        driver.kill()
    assert driver.returncode == 143, errors
    assert errors.startswith("Stopped.")
