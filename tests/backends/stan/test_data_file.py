"""R's dump format. `DUMP` is what R 4.6 wrote for the values in the comments."""

import tracemalloc

import numpy as np
import pytest

from sbcray import SBCError
from sbcray.backends.stan.data_file import read_data

DUMP = """\
named <-  # c(a = 1.5, b = 2, "c d" = 3)
c(a = 1.5, b = 2, `c d` = 3)
counted <-  # c(a = 1L, b = 2L)
structure(1:2, names = c("a", "b"))
scaled <-  # scale(c(1, 2, 6))
structure(c(-0.7559289460184544, -0.3779644730092272, 1.1338934190276817
), dim = c(3L, 1L), "`scaled:center`" = 3, "`scaled:scale`" = 2.6457513110645907)
group <-  # factor(c("lo", "hi", "lo", "mid"))
structure(c(2L, 1L, 2L, 3L), levels = c("hi", "lo", "mid"), class = "factor")
M <-  # matrix(1:6, 2), with labels
structure(1:6, dim = 2:3, dimnames = list(c("a", "b"), c("x #1",
"y <- 2", "z")))
empty <-  # matrix(0, 0, 3)
structure(numeric(0), dim = c(0L, 3L))
flags <-
c(TRUE, FALSE)
odd <-
c(NaN, Inf, -Inf)
around <-
-2:2
label <-
"it's"
frame <-  # data.frame(a = 1:2, b = c("u", "v"))
structure(list(a = 1:2, b = c("u", "v")), class = "data.frame", row.names = c(NA,
-2L))
helper <-
function (x)
{
    M <- x + 1
}
late <-  # c(seq(0.5, 30), NA)
c(0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, 9.5, 10.5, 11.5,
12.5, 13.5, 14.5, 15.5, 16.5, 17.5, 18.5, 19.5, 20.5, 21.5, 22.5,
23.5, 24.5, 25.5, 26.5, 27.5, 28.5, 29.5, NA)
"""


@pytest.fixture
def read(tmp_path):
    def item(text, name="x"):
        (tmp_path / "data.R").write_text(text)
        return np.asarray(read_data(tmp_path / "data.R", [name])[name])

    return item


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("named", [1.5, 2, 3]),
        ("counted", [1, 2]),
        ("scaled", np.array([[-2], [-1], [3]]) / np.sqrt(7)),
        ("group", [2, 1, 2, 3]),
        ("M", [[1, 3, 5], [2, 4, 6]]),
        ("empty", np.zeros((0, 3))),
        ("flags", [1, 0]),
        ("odd", [np.nan, np.inf, -np.inf]),
        ("around", [-2, -1, 0, 1, 2]),
    ],
)
def test_what_r_dumps_gives_its_values(read, name, expected):
    np.testing.assert_allclose(read(DUMP, name), expected, rtol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("c(1:2, n = 7, c(8, 9))", [1, 2, 7, 8, 9]),
        ("c(`(0,1]` = 1, `[1,2)` = 2, 'a = b' = 3)", [1, 2, 3]),
        ("c(`a, b = 4` = 1, # 5, 6\n -.5e1)", [1, -5]),
        ("as.integer(c(1, 2));", [1, 2]),
        ("seq(3, 1)", [3, 2, 1]),
        ("-Inf", -np.inf),
        ("c()", []),
    ],
)
def test_so_does_what_people_type(read, code, expected):
    assert read(f"x <- {code}").tolist() == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [("late", r"NA, .* \(element 31\)"), ("label", '"it\'s"'), ("frame", r"a call of list\(\)")],
)
def test_an_item_that_is_not_numbers_is_named_with_the_cause(read, name, cause):
    with pytest.raises(SBCError, match=f'"{name}" holds {cause}'):
        read(DUMP, name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x <- seq(0, 10, by = 2)", r"a call of seq\(\)"),
        ("x <- seq(0, by = 2)", r"a call of seq\(\)"),
        ("x <- 0.5:3", "0.5, where a whole number"),
        ("x <- 1:3 * 2", r"cannot be read, at `\* 2`"),
        ("x <- c(1, , 2)", r"nothing, .* \(element 2\)"),
        ("x <- c(1 2)", "holds 1 2,"),
        ("x <- structure(1:5, dim = 2:3)", r"5 numbers, but has the dimensions \[2, 3\]"),
        ("x <- structure(1:6, c(2, 3))", "an attribute that has no name"),
        ("x <- 1:3\nx[2] <- 0", "line 2 assigns to something that is not a name"),
        ("n <- c(1, 2\nx <- 1", "brackets do not match"),
        ("x <- 1; x <- 2", '"x" twice'),
        ("x <-", "cannot be read"),
        ("x = 1", "assignments such as"),
    ],
)
def test_code_that_r_would_have_to_run_or_would_refuse_is_an_error(read, text, cause):
    with pytest.raises(SBCError, match=cause):
        read(text)


def test_a_long_vector_takes_a_few_times_the_memory_of_its_text(read):
    values = np.random.default_rng(0).normal(size=20_000)
    text = f"x <- c({', '.join(map(str, values))})"
    read("x <- 1")
    tracemalloc.start()
    try:
        assert np.array_equal(read(text), values)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * len(text)  # a syntax tree with a node for each number takes over 50 times
