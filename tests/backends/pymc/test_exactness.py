"""PyMC's distributions and transforms are recognised, in each version and with named axes."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import transforms

from sbcray.backends.pymc.exactness import is_normalised, lacks_constant
from sbcray.backends.pymc.graph import flat_names, is_like

NEIGHBOURS = np.array([[0, 1], [1, 0]])


def names(model, has):
    return {variable.name for variable in model.free_RVs if has(model, variable)}


def test_only_densities_of_mass_one_count_as_normalised():
    with pm.Model() as model:
        pm.HalfNormal("positive")
        pm.HalfNormal("softplus", default_transform=transforms.log_exp_m1)
        pm.Beta("share", 1, 1)
        pm.Truncated("cut", pm.Gamma.dist(2, 1), upper=3)
        pm.Dirichlet("simplex", np.ones(2))
        pm.ZeroSumNormal("zero_sum", shape=2)
        whole = {variable.name for variable in model.free_RVs}
        pm.CAR("car", np.zeros(2), NEIGHBOURS, 0.5, 1.0)
        pm.ICAR("icar", NEIGHBOURS)
        pm.LKJCorr("corr", n=2, eta=2)
        pm.LKJCholeskyCov("cov", 2, 2, pm.Exponential.dist(1), compute_corr=False)
        pm.Censored("censored", pm.Normal.dist(), lower=0, upper=None)
        pm.Normal("ordered", shape=2, transform=transforms.ordered)
        pm.Flat("flat")
        pm.HalfFlat("half_flat")
    assert names(model, is_normalised) == whole
    assert names(model, lacks_constant) == {"car", "icar", "corr", "cov"}
    assert flat_names(model) == ["flat", "half_flat"]


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_their_twins_with_named_axes_are_recognised_too():
    import pymc.dims as pmd

    with pm.Model(coords={"group": range(2)}) as model:
        pmd.HalfNormal("positive")
        pmd.Beta("share", 1, 1)
        bounded = pmd.Uniform("bounded", 2, 5)
        pmd.ZeroSumNormal("zero_sum", core_dims="group", dims="group")
        pmd.Censored("censored", pmd.Normal.dist(dim_lengths={}), lower=0, upper=None, dims="group")
        pmd.Flat("flat")
    assert names(model, is_normalised) == {"positive", "share", "bounded", "zero_sum"}
    assert flat_names(model) == ["flat"]
    assert is_like(model.rvs_to_transforms[bounded], transforms.Interval)
