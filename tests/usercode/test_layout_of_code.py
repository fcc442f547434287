"""Line breaks and comments leave a fingerprint alone, and changes of meaning do not."""

import sys
import textwrap

import pytest

from sbcray.usercode.fingerprint import fingerprint


def of_body(body, above=""):
    namespace = {"__name__": "users_module"}
    exec(f"{above}def backend(a, b, c):\n{textwrap.indent(body, '    ')}", namespace)
    return fingerprint(namespace["backend"])


def with_line_breaks(body):
    """Each ~ marks a place where a line may be broken."""
    return of_body(body.replace("~", "  # a comment\n"), above="\n\n")


NESTED_CLASS = "class Inner:\n  def set(self): self.x = self.y = self.z = a\nreturn Inner"


@pytest.mark.parametrize(
    "body",
    [
        "return a.normal(~b,~c,~size=a)",
        "return a(b,~c) if b else [~c,~b]",
        "for x in a:\n  try:\n    b = max(~b,~x)\n  except ValueError:\n    continue\nreturn b",
        "with a as x:\n  return x(~b,~c)",
        NESTED_CLASS,
    ],
)
def test_wrapping_a_call_or_moving_a_function_changes_nothing(body):
    assert with_line_breaks(body) == of_body(body.replace("~", ""))


@pytest.mark.skipif(sys.version_info < (3, 13), reason="stores hold the older fingerprints")
@pytest.mark.parametrize(
    "body",
    [
        "return a(b, (~1,~2,~3))",
        "while (~True):\n  if a():\n    return b",
        "try:\n  x = a(~-~1)\nfinally:\n  b()\nreturn x",
        "x = (~[y for y in a])\nreturn x",
        "(x,~y,~z) = a, b, c\nreturn x - y / z",
        "(x,~_,~_) = a\nreturn x",
    ],
)
def test_nor_does_a_line_break_that_the_compiler_pads_or_optimises_around(body):
    assert with_line_breaks(body) == of_body(body.replace("~", ""))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("return a(b, c)", "return a(c, b)"),
        ("return a + 1", "return a + 2"),
        ("a, b = b, c\nreturn a", "b, a = b, c\nreturn a"),
        ("a, a = b, c\nreturn a", "a, a = c, b\nreturn a"),
        ("a, b, b = c\nreturn a", "b, b, a = c\nreturn a"),
        ("if a:\n  b()\nc()\na()\nb()", "if a:\n  b()\n  c()\na()\nb()"),
        ("try:\n  a()\n  b()\nfinally:\n  c()", "a()\ntry:\n  b()\nfinally:\n  c()"),
        ("class Inner: k = 1\nreturn Inner", "class Inner: k = 2\nreturn Inner"),
    ],
)
def test_code_that_differs_only_in_order_or_nesting_differs(one, other):
    assert of_body(one) != of_body(other)
