"""Reading and printing Stan. stanc says what a program means."""

import re
import subprocess
from pathlib import Path

import cmdstanpy
import pytest

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.printer import statement_text
from sbcray.backends.stan.program import StanProgram, StanSource
from tests.conftest import ROOT

ODDITIES = r"""
functions {
  real later(real x);
  real later(real x) { return -x ^ 2; }
  void nothing() { }
  void shout(data array[,] real x, tuple(real, array[] int) t) { print("a // b {", x); return; }
  real half_lpdf(real y) { return -y; }
  real shift_jacobian(real x) { jacobian += x; return x; }
  void prior_lp(real x) { x ~ std_normal(); }
  tuple(real, vector) pair(real realm) { return (realm, [1, .5]'); }
}
data {
  int<lower=0> N, data_size; ;
  array[N, 2] tuple(real<lower=0>, array[2] tuple(int, complex)) nested;
  complex_row_vector[2] format;
}
transformed   data {
  real T = 1_000. + 1.e-3 - .5E+2, iffy = 2.*3;
  complex z = 2i + 1.5e1i;
  int k = 7 %/% 2 * 3 % 2 - -1;
  row_vector[0] none = [];
  tuple(real,) one = (1.,);
  vector[2] v;
  (T, v) = pair(1);
  v .*= v ./ v .^ 2; v ./= [[1, 0], [0, 1]] \ v * 2;
  T = -2 ^ -2 ^ 3 + (-2) ^ 2 + (2 ^ 2) ^ 3 + (v')[1] - v' * v;
  k = !k == 0 || k < 1 && (k >= 2) != (k > 3) ? k - (1 - k) : k ? 1 : 2;
  if (k) if (N) k = 1; else k = 2;
  if (k) { if (N) k = 1; } else if (N) ; else { k = 3; }
  while (1) { if (k<=2) break; else continue; }
  for (x in {1, 2}) k += x;
  for (n in k ? 1 : 2 : 3)
    T = nested[n, 1].2[1].1 + sum(v[:]) + sum(v[1:]) + sum(v[:k ? 1 : 2]) + sum(v[]);
}
parameters {
  real<lower=-(N > 1), upper=(N ? 1 : 2) * 2> a;
  vector<multiplier=2, offset=a>[2] b;
  cholesky_factor_cov[3, 2] L;
  row_stochastic_matrix[2, 2] S;
  sum_to_zero_matrix[2, 2] Z;
}
transformed parameters { real c = shift_jacobian(a); }
model {
  /* a * comment ; */ a ~ normal(T, 1) T[, 2];
  {a, c} ~ normal(0, 1) T[-1, ];
  { real local = target(); }
  profile("p") { target += half_lupdf(a |) + normal_lpdf(b | 0, 1); }
  prior_lp(a);
  if (a > 9) reject("a is ", a); else if (a > 99) fatal_error("no");
}
generated quantities { }
"""


def read(model):
    return StanSource.of(model).read()


def meaning(text, folder):
    """stanc's intermediate form, without braces and the source text that it quotes."""
    (folder / "m.stan").write_text(text)
    stanc = Path(cmdstanpy.cmdstan_path(), "bin", "stanc")
    command = [stanc, "--debug-mir-pretty", "m.stan"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return re.sub(r'[\s{};]|FnValidateSize\w*\("\w+",\s+"[^"]*"', "", output)


@pytest.mark.parametrize(
    "model",
    [pytest.param(ODDITIES, id="oddities"), *sorted((ROOT / "examples/stan").glob("*.stan"))],
    ids=lambda path: path.name,
)
def test_a_printed_program_means_the_same_to_stanc(model, tmp_path):
    program = read(model)
    printed = StanProgram.of(program.blocks).text
    assert meaning(printed, tmp_path) == meaning(program.text, tmp_path)
    assert read(printed).blocks == program.blocks


@pytest.mark.parametrize(
    ("bare", "grouped"),
    [  # by the table of precedence in Stan's reference manual
        ("a - b - c", "(a - b) - c"),
        ("a + b .* c / d", "a + ((b .* c) / d)"),
        ("a * b %/% c * d \\ e", "(a * (b %/% c)) * (d \\ e)"),
        ("-a ^ -b ^ c' * d", "(-(a ^ (-(b ^ (c'))))) * d"),
        ("a || b && c == d < e + f", "a || (b && (c == (d < (e + f))))"),
        ("a ? b : c || d ? e : f", "a ? b : ((c || d) ? e : f)"),
    ],
)
def test_operators_group_as_in_stan(bare, grouped):
    first, second = read(f"model {{ x = {bare}; x = {grouped}; }}").blocks["model"]
    assert first == second
    assert statement_text(second) == f"x = {bare};"


def test_statements_keep_their_file_and_line_through_includes(tmp_path):
    (tmp_path / "inner.stan").write_text("// a prior\n\nb ~ normal(a,\n 1);")
    (tmp_path / "m.stan").write_text(
        "parameters { real a,\n b; }\nmodel {\n  if (a > 0) {\n#include inner.stan\n"
        "    target += a;\n  }\n}"
    )
    nodes = stan.walk(tuple(read(tmp_path / "m.stan").blocks.values()))
    places = [node.place for node in nodes if isinstance(node, stan.Statement)]
    assert [(Path(file).stem, line) for file, line in places] == [
        ("m", 1),
        ("m", 1),
        ("m", 4),
        ("inner", 3),
        ("m", 6),
    ]


def test_a_statement_can_be_dropped_wherever_it_stands():
    program = read("model { if (a) x ~ normal(0, 1); else for (n in 1:2) target += n; }")
    body = stan.rewritten(
        program.blocks["model"], lambda s: [] if isinstance(s, stan.Distribution) else [s]
    )
    expected = "model { if (a) { } else { for (n in 1:2) { target += n; } } }"
    assert StanProgram.of({"model": body}).code == expected


def test_a_generated_program_may_be_very_long():
    text = f"model {{ target += {' + '.join(['x'] * 3000)}; }}"
    assert StanProgram.of(read(text).blocks).code == text


def test_a_worker_parses_nothing(scripts):
    scripts.run("""
        import pickle
        from sbcray.backends import Stan
        from sbcray.interfaces import prepared
        program = "data { vector[2] y; } parameters { real mu; } model { y ~ normal(mu, 1); }"
        pickle.dump(prepared(Stan(program)), open("backend", "wb"))
    """)
    loaded = scripts.run("""
        import pickle, sys, numpy as np
        backend, data = pickle.load(open("backend", "rb")), {"y": np.ones(2)}
        backend.setup()
        assert backend.log_density(data, {"mu": 1}, backend.fit(data, np.random.default_rng(0)))
        print(*sys.modules)
    """)
    assert "lark" not in loaded.split()
