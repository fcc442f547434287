"""The manual's code runs, and so does the package as users install it."""

import re
import shlex
import sys
import zipfile
from pathlib import Path

import pytest

from tests.conftest import ROOT, need
from tests.test_layout import SOURCES

pytestmark = pytest.mark.slow


def code_of(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if code_of(p)], ids=lambda page: page.stem
)
@pytest.mark.ci
def test_each_pages_python_runs(page, checkout):
    exec(compile("\n".join(code_of(page)), page.name, "exec"), {"__name__": "page"})


@pytest.mark.ci
def test_the_api_page_is_up_to_date():
    from tools import api

    assert api.PAGE.read_text() == api.page(), "run `make api`"


@pytest.mark.ci
def test_the_stan_command_line_runs(checkout, scripts):
    command = shlex.split(code_of(ROOT / "docs/command-line.md", "sh")[0].replace("\\\n", ""))
    assert scripts.output(sys.executable, "-m", *command).startswith("PASS")


@pytest.mark.ci
def test_the_pytest_example_passes():
    from examples.test_model import test_the_model_agrees_with_its_simulator

    test_the_model_agrees_with_its_simulator()


@pytest.mark.ci
def test_the_demo_finds_the_bug_then_clears_the_fix(checkout, scripts):
    output = scripts.output(sys.executable, "-m", "examples.demo")
    assert re.findall("(?m)^(FAIL|PASS|INCONCLUSIVE)", output) == ["FAIL", "PASS"]
    assert len(list(Path("runs/demo").glob("*.png"))) == 6


@pytest.mark.ci
def test_the_wheel_holds_only_sbcray_with_its_types():
    need(wheels := list(ROOT.glob("dist/*.whl")), "`make package`")
    names = zipfile.ZipFile(wheels[0]).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"sbcray"}
    assert {"sbcray/py.typed", "sbcray/report/style.css"} < set(names)
    sources = [path.relative_to(ROOT).as_posix() for path in SOURCES.values()]
    assert {"sbcray/" + source.removeprefix("sbcray/") for source in sources} < set(names)


@pytest.mark.parametrize("source", [pytest.param("wheel", marks=pytest.mark.ci), "git"])
def test_the_readmes_example_runs_on_ray_from_a_clean_install(source, scripts):
    need((programs := ROOT / f"build/from-{source}/bin").exists(), "`make package`")
    del scripts.environment["PYTHONPATH"]
    check = "\nstudy.run(4, address='local'); import sys; assert 'ray' in sys.modules"
    check += "; assert 'site-packages' in sbcray.__file__"
    script = scripts.write("first.py", code_of(ROOT / "README.md")[0] + check)
    output = scripts.output(programs / "python", script)
    assert output.startswith("FAIL")
    assert code_of(ROOT / "README.md", "text")[0].split("\n\n")[1] in output
    assert scripts.output(programs / "sbcray", "--version")
