"""JAGS, through its own command. conda-forge has it as `jags`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import sbcray
from examples.recipes.model import simulate

MODEL = """model {
  mu ~ dnorm(0, 1)
  sigma ~ dlnorm(0, 4)  # JAGS takes precisions
  for (n in 1:length(y)) { y[n] ~ dnorm(mu, 1 / sigma^2) }
}"""
SCRIPT = "\n".join([
    "model in model.bug", "data in data.R", "compile", "parameters in seed.R", "initialize",
    "update 500", "monitor mu", "monitor sigma", "update 1000", "coda *", "",
])  # fmt: skip


def fit(data, rng):
    files = {"model.bug": MODEL, "script": SCRIPT, "data.R": f"y <- c{tuple(data['y'].tolist())}\n"}
    files["seed.R"] = f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {rng.integers(2**31)}\n'
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        mu, sigma = np.loadtxt(Path(folder, "CODAchain1.txt"))[:, 1].reshape(2, 1, -1)
    return sbcray.Fit({"mu": mu, "sigma": sigma})


study = sbcray.Study(simulate, fit, seed=1)

if __name__ == "__main__":
    print(study.run(200))
