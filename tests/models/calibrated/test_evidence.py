"""`log_evidence` against finite differences, and `check_study` on the same simulated study."""

import jax
import numpy as np
import pytest

import rankrefine_jax as rr
from benchmarks.evidence import COLUMNS, HELD_STEP, STEP, directions, drawn
from rankrefine_jax._models.calibrated import programs, restandardising
from rankrefine_jax._models.calibrated.arguments import checked_answers, tables_of

TRUTH, STUDY = drawn(0)
UNCOMPARED = {name: STUDY[name] for name in ("values", *COLUMNS)}


@pytest.fixture(scope="module")
def found():
    return rr.infer(**STUDY)


@jax.jit
@jax.vmap
@jax.value_and_grad
def _mapped(columns, calibration):
    return rr.log_evidence(**STUDY | columns, calibration=calibration)


def evaluated(*pairs):
    """Two studies, each with a fit, in one program: the values, and the gradients."""
    pairs = [({name: study[name] for name in COLUMNS}, fit) for study, fit in pairs]
    return jax.device_get(_mapped(*jax.tree.map(lambda *x: np.stack(x), *pairs)))


@pytest.mark.slow
@pytest.mark.parametrize("name", COLUMNS)
def test_the_gradient_agrees_with_differences_under_one_fit_and_under_new_ones(found, name):
    fit, ways = found.calibration, directions(STUDY[name], TRUTH, 0)
    gradient = evaluated((STUDY, fit), (STUDY, fit))[1][name][0]

    def difference(direction, step, refit):
        sides = [STUDY | {name: STUDY[name] + x * direction} for x in (step, -step)]
        fits = [rr.infer(**side).calibration if refit else fit for side in sides]
        return np.subtract(*evaluated(*zip(sides, fits, strict=True))[0]) / (2 * step)

    better = ways["towards the truth"]
    slope = np.sum(gradient * better)
    assert slope == pytest.approx(difference(better, HELD_STEP, False), rel=0.05)
    assert slope == pytest.approx(difference(better, STEP, True), rel=0.2)
    if name != "prediction":  # No fit sees the scale or the origin of these.
        assert np.abs([np.sum(gradient * STUDY[name]), gradient.sum()]).max() < 1e-3 * slope


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log_error", "correlation", "skill", "log_label_noise"])
def test_the_fit_is_at_the_top(found, name):
    """No label has an error, so the last of these is felt through its prior alone."""
    fit, p = found.calibration, found.calibration.model.parameters
    for step in (-0.7, 0.7):
        moved = fit._replace(model=fit.model._replace(parameters=p | {name: p[name] + step}))
        top, beside = evaluated((STUDY, fit), (STUDY, moved))[0]
        assert top > beside + 0.02


@pytest.mark.slow
def test_gaps_and_constant_columns_are_usable_and_an_infinite_entry_is_not(found):
    awkward = STUDY | {name: STUDY[name].copy() for name in ("prediction", "features")}
    awkward["prediction"][::7] = awkward["features"][::5] = awkward["features"][::3, 0] = np.nan
    awkward["scores"], awkward["features"][:, 2] = np.ones((250, 1)), 0
    wrong = STUDY | {"prediction": np.append(STUDY["prediction"][1:], np.inf)}
    value, gradient = evaluated((awkward, found.calibration), (wrong, found.calibration))
    assert all(np.isfinite(x[0]).all() for x in (value, *gradient.values()))
    assert not gradient["features"][0, ::5].any()
    assert np.isnan([value[1], gradient["prediction"][1, 0]]).all()


def test_the_standards_move_as_those_of_a_new_fit(x64):
    rng = np.random.default_rng(0)
    columns = {name: STUDY[name].copy() for name in COLUMNS} | {"std": rng.lognormal(size=250)}
    columns["scores"][60:70], columns["scores"][70], columns["features"][::9] = np.nan, 1e10, np.nan
    change = {name: rng.normal(size=x.shape) for name, x in columns.items()}

    def tables(columns):
        none = checked_answers(*[None] * 5)
        return tables_of({"values": STUDY["values"]} | columns, none, np.dtype(float))

    def summary(standards, columns):
        basis, _ = standards.basis.columns({"features": columns["features"][:20]}, 20)
        return standards._replace(basis=basis @ basis.T)

    def arranged(step):
        moved = {name: x + step * change[name] for name, x in columns.items()}
        return programs.arrange(tables(moved), np.array([-np.inf, np.inf]))

    def following(moved):
        return summary(restandardising.standards_of(tables(moved), arranged(0).scale), columns)

    value, slope = jax.jit(lambda *x: jax.jvp(following, *x))((columns,), (change,))
    at, ahead, behind = (jax.jit(summary)(arranged(x).standards, columns) for x in (0, 1e-7, -1e-7))
    for name in ("quantiles", "centre", "per_spread", "tested", "typical_std", "basis"):
        difference = (getattr(ahead, name) - getattr(behind, name)) / 2e-7
        np.testing.assert_allclose(getattr(value, name), getattr(at, name), atol=1e-8, err_msg=name)
        # The span of the basis is held still, and it leaves out a little of the kernel.
        allowed = 0.01 * np.abs(difference).max() if name == "basis" else 1e-5
        np.testing.assert_allclose(getattr(slope, name), difference, atol=allowed, err_msg=name)


@pytest.mark.parametrize("absent", ["left", "right", "outcomes"])
def test_a_missing_part_of_the_comparisons_is_named(absent):
    with pytest.raises(ValueError, match=f"and {absent} is missing"):
        rr.infer(**STUDY | {absent: None})


@pytest.mark.slow
@pytest.mark.parametrize("study", [STUDY, UNCOMPARED], ids=["comparisons", "no comparisons"])
def test_the_check_passes_infer_and_flags_wrong_posteriors(found, study):
    given = study | {"calibration": found.calibration}
    posterior = rr.infer(**given).posterior
    median, std = np.array(posterior.median), np.array(posterior.std)
    median[50] += std[50]
    std[51:53] *= np.float32([0.5, 2])
    check = rr.mcmc.check_study(
        jax.random.key(0), **given, queries=np.arange(50, 58), estimate=(median, std)
    )
    assert check.converged.all()
    assert check.agrees.tolist() == [False] * 3 + [True] * 5
    assert check.samples.shape == (4, 1000, 8)


def test_the_check_takes_only_queries():
    with pytest.raises(ValueError, match="and 3 does not"):
        rr.mcmc.check_study(jax.random.key(0), **STUDY, queries=[60, 3])
