import os
import pty
import sys
import termios

import nbclient
import nbformat
import pytest

import sbcray
from benchmarks import toys
from tests.conftest import ROOT

PROGRAM = """
import sbcray
from benchmarks.toys import exact, normal

def flaky(data, rng):
    return exact(data, rng) if data["y"][0] < 2 else 1 / 0

results = sbcray.Study(normal, flaky, seed=1).run(50, workers=0)
"""


def failures():
    return sum(
        s.data["y"][0] >= 2 for s in sbcray.Study(toys.normal, toys.exact, seed=1).simulations(50)
    )


def test_a_terminal_gets_a_live_bar(scripts):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    scripts.start(
        sys.executable, scripts.write("script.py", PROGRAM), stderr=terminal
    ).communicate()
    shown = os.read(screen, 10_000).decode()
    assert "\rflaky: 100%|" in shown
    assert "<00:00, " in shown
    assert f"fit/s, {failures()} failed" in shown


def test_a_log_gets_plain_lines(capsys):
    exec(PROGRAM, {})
    shown = capsys.readouterr().err
    assert shown.startswith("flaky: 50/50 [")
    assert "\r" not in shown


@pytest.mark.slow
def test_the_example_notebook_shows_a_bar_a_verdict_and_a_plot():
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook).execute()
    _, wrong, plot, right = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "500/500" in str(wrong)
    assert "Warning" not in str(wrong)
    assert "too high" in wrong[-1].data["text/html"]
    assert "image/png" in plot[0].data
    assert "PASS" in right[-1].data["text/html"]
