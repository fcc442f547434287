"""How long chains run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    chains: int
    warmup: int
    draws: int


# The study moves on to the next while a ranked quantity has not converged.
AUTOMATIC = Budget(2, 200, 400), Budget(4, 200, 600), Budget(4, 1000, 2000)

# In their place, where the warm-up is quicker than Stan's or chains can be continued. About 100
# effective draws give nearly all the power that ranks have.
SHORT = {
    "Stan": (Budget(2, 40, 200), Budget(4, 100, 200), Budget(2, 1000, 500)),
    "CmdStan": (Budget(2, 100, 200), Budget(4, 200, 200), Budget(2, 1000, 500)),
    "nutpie": (Budget(2, 100, 300), Budget(4, 150, 400), AUTOMATIC[-1]),
}

# Chains are continued while that takes no more than these draws in all, and these gradients.
MOST_DRAWS, MOST_GRADIENTS = 10_000, 500_000

# A flaw in these draws is in every truth, so they get far more than a study's fits do.
FOR_TRUTHS = Budget(4, 1000, 1000), Budget(4, 2000, 8000)

# The libraries' own, for the lengths that a user leaves out after giving one.
LIBRARY_DEFAULT = Budget(4, 1000, 1000)
BY_METHOD = {"nutpie": Budget(6, 400, 1000), "smc": Budget(2, 0, 2000)}
