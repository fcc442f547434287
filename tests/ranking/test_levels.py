"""Only what has the form of a group effect is left out by its name."""

import pytest

from tests.conftest import run

BRMS = {
    "b_Intercept": (),
    "sigma": (),
    "sd_1": (2,),
    "z_1": (2, 3),
    "L_1": (2, 2),
    "r_1_1": (3,),
    "Cor_1": (2, 2),
    "cor_1": (1,),
}


def results_of(shapes, **study):
    def generator(rng):
        return {name: rng.normal(size=shape) for name, shape in shapes.items()}, {}

    def backend(data, rng):
        return {name: rng.normal(size=(9, *shape)) for name, shape in shapes.items()}

    return run(generator, backend, 1, **study)


def ranked(results):
    return {label.partition("[")[0] for label in results.stats["variable"]}


@pytest.mark.parametrize("levels", [None, "sd"])
@pytest.mark.parametrize(
    "shapes",
    [
        {"b_0": (), "r_max": ()},
        {"b_0": (), "r_max": (3,)},
        {"b_0": (), "sd_max": (), "r_max": ()},
        {"b_0": (), "sd_noise": (), "r_max": (3,), "cor_xy": (), "z_score": (2,), "L_noise": ()},
    ],
)
def test_a_name_alone_makes_no_group_effect(shapes, levels):
    results = results_of(shapes, levels=levels)
    assert ranked(results) == ranked(results.select(levels="sd")) == set(shapes)
    assert "not ranked" not in str(results)


def test_all_of_a_brms_programs_level_is_ranked_or_none():
    default = results_of(BRMS)
    assert ranked(default) == {"b_Intercept", "sigma", "sd_1"}
    assert "Levels not ranked: cor, subject (z_1, L_1, r_1_1, Cor_1, cor_1)." in str(default)
    every = results_of(BRMS, levels=["sd", "cor", "subject"])
    assert ranked(every) == set(BRMS)
    assert ranked(every.select(levels="cor")) == {"b_Intercept", "sigma", "L_1", "Cor_1", "cor_1"}
