"""What a verdict says of each doubt."""

from sbcray.records import Cause, Doubt

_SENTENCES: dict[Cause, str] = {
    "failed_truths": (
        "The sampler fails on your own data: {}. So the truths are in doubt too. Check that the "
        "posterior is proper, then reparameterise or raise target_accept."
    ),
    "mcmc_truths": (
        "The truths were drawn by MCMC, so they are only nearly exact, and the screen may have "
        "found their error. Fits can confirm it: use run or check."
    ),
    "jacobian": (
        "This parameter looks bounded, and a Jacobian in the backend's log_density would give this "
        "finding too. Fits can confirm it: use run or check."
    ),
    "discarded_data": (
        "Only the prior alone disagrees with the truths. That is a wrong prior, unless the "
        "generator discards simulations by their data: such a generator should use Rejection, or "
        "be checked with run."
    ),
}


def sentence(doubt: Doubt) -> str:
    return _SENTENCES[doubt.cause].format(doubt.detail)
