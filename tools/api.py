"""Writes docs/api.md from the public names' signatures and docstrings. Run with `make api`."""

import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path

import sbcray

PAGE = Path(__file__).parent.parent / "docs/api.md"
SECTIONS = {
    "Studies and results": (
        "Study Results load combine from_draws Verdict StoredFit vectorized SBCError"
    ),
    "Plug-ins": "Simulation Fit Plugin Generator Backend batched",
    "Backends": " ".join(f"backends.{name}" for name in sbcray.backends.__all__),
    "Generators": " ".join(f"generators.{name}" for name in sbcray.generators.__all__),
    "Plots": " ".join(["plot", *(f"plot.{name}" for name in sbcray.plot.__all__)]),
    "Tests": "testing.assert_calibrated testing.check_backend testing.check_generator",
}
NOT_CALLED = "Results", "Verdict", "StoredFit", "SBCError", "Plugin", "Generator", "Backend", "plot"


def signature(function):
    """Without annotations, which name internal types."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def prose(thing):
    """A docstring as Markdown: its arguments and attributes become a list."""
    text = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
    text = re.sub(r"(?m)^(Args|Attributes):\n", "", text)
    text = re.sub(r"(?m)^    (\w[\w, ]*): ", lambda m: f"- `{m[1].replace(', ', '`, `')}`: ", text)
    return re.sub(r"(?m)^        ", "  ", text)


def members(kind):
    for name, member in vars(kind).items():
        member = getattr(member, "__func__", member)
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            yield f"#### `{name}`\n\n{prose(member)}"
        elif inspect.isfunction(member):
            yield f"#### `{name}{signature(member)}`\n\n{prose(member)}"


def page():
    parts = ["# API", "`make api` writes this page from the docstrings."]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            thing = pkgutil.resolve_name(f"sbcray:{name}")
            parts.append(f"### `sbcray.{name}`")
            if name not in NOT_CALLED:
                parts.append(f"`{name.rpartition('.')[2]}{signature(thing)}`")
            parts.append(prose(thing))
            if inspect.isclass(thing) and "." not in name:
                parts += members(thing)
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
