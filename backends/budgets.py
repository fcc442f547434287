"""How long chains run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    chains: int
    warmup: int
    draws: int


# The study moves on to the next while a ranked quantity has not converged.
AUTOMATIC = Budget(2, 200, 400), Budget(4, 200, 600), Budget(4, 1000, 2000)

# In place of the first two, where the warm-up is quicker than Stan's. About 100 effective draws
# give nearly all the power that ranks have.
SHORT = {
    "Stan": (Budget(2, 40, 200), Budget(4, 100, 200)),
    "CmdStan": (Budget(2, 100, 200), Budget(4, 200, 200)),
    "nutpie": (Budget(2, 100, 300), Budget(4, 150, 400)),
}

# Chains that can be continued grow up to this multiple of their first length.
MOST_GROWTH = 25

# A flaw in these draws is in every truth, so they get far more than a study's fits do.
FOR_TRUTHS = Budget(4, 1000, 1000), Budget(4, 2000, 8000)

# The libraries' own, for the lengths that a user leaves out after giving one.
LIBRARY_DEFAULT = Budget(4, 1000, 1000)
BY_METHOD = {"nutpie": Budget(6, 400, 1000), "smc": Budget(2, 0, 2000)}
