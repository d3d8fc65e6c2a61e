"""Hold some items' posteriors against NUTS on the model of them and of all whom they met.

Their answers and their opponents are sampled jointly. The rest of the study enters through what it
says of those opponents, so the cost does not grow with it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.infer.util import log_density

from rankrefine_jax._models.calibrated import programs, solver
from rankrefine_jax._models.calibrated.arguments import as_indices, checked, checked_answers
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import marginals, perception, propagation
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.tables import Tables
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._models.calibrated.solver import ItemFactors
from rankrefine_jax._models.calibrated.studies import Bounds, infer, study_tables
from rankrefine_jax._models.sampling import checking, nuts, transport
from rankrefine_jax._models.sampling.checking import Check
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._models.sampling.twin import observe_answers, sample_values
from rankrefine_jax._numerics import cells
from rankrefine_jax._numerics.host import is_traced
from rankrefine_jax._numerics.normal import Normal, Site


def check_study(
    key: Array,
    values: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    prediction: ArrayLike | None = None,
    std: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    calibration: Calibration | None = None,
    weights: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    bounds: Bounds | None = None,
    features: ArrayLike | None = None,
    queries: ArrayLike | None = None,
    estimate: tuple[ArrayLike, ArrayLike] | None = None,
    chains: int = Settings.chains,
    warmup: int = Settings.warmup,
    draws: int = Settings.draws,
    level: float = Settings.level,
    tolerance: float = Settings.tolerance,
) -> Check:
    """Sample a study's queries by NUTS, and say whether `infer` describes each of them well.

    The verdicts are those of `check`, on the median in place of the mean. The fit is held still, so
    agreement vouches for the solver, and neither for the fit nor for the model. The arguments must
    be concrete, and each call compiles anew.

    Args:
        key: a JAX random key. The arguments from `values` to `features` are those of `infer`.
        queries: the indices of the items to check. By default, all whose value is NaN, in order.
            They are sampled jointly with all whom they met, so choose a few of a large study.
        estimate: a `(median, std)` pair, each `(items,)`, to check in place of that of `infer`.
        chains: as for `check`, like `draws`, `level` and `tolerance`. All the queries share them.
        warmup: the draws that tune each chain and are discarded. At least 300 are taken.

    Returns:
        A `Check` whose batch is `(queries,)`.
    """
    settings = Settings(chains=chains, warmup=warmup, draws=draws, level=level, tolerance=tolerance)
    items = checked(
        values=values,
        prediction=prediction,
        std=std,
        scores=scores,
        groups=groups,
        censored=censored,
        features=features,
    )
    answers = checked_answers(left, right, outcomes, weights, judges)
    if is_traced((key, items, answers, calibration)):
        raise TypeError("check_study needs concrete arrays, so it cannot run under jit or vmap.")
    chosen, estimate = _chosen(queries, items["values"]), checking.as_estimate(estimate)
    if estimate is not None:
        checked(values=values, **{"estimate[0]": estimate[0], "estimate[1]": estimate[1]})

    found, calibration, *_ = infer(**items, **answers, calibration=calibration, bounds=bounds)
    if estimate is not None:
        median, width = (jnp.full_like(found.median, x) for x in estimate)
        found = found._replace(median=median, std=width)
    tables = study_tables(items, answers, calibration)
    return check_items(key, calibration, tables, found, chosen, settings)


def _chosen(queries: ArrayLike | None, values: ArrayLike) -> np.ndarray:
    unknown = np.flatnonzero(np.isnan(values))
    chosen = unknown if queries is None else np.asarray(as_indices("queries", queries))
    if chosen.ndim != 1 or not len(chosen):
        raise ValueError(f"There must be a list of queries to check, not shape {chosen.shape}.")
    if len(others := np.setdiff1d(chosen, unknown)):
        raise ValueError(f"queries must index items whose value is NaN, and {others[0]} does not.")
    return chosen


def check_items(
    key: Array,
    calibration: Calibration,
    tables: Tables,
    found: Posterior,
    chosen: np.ndarray,
    settings: Settings,
) -> Check:
    """`check_study` on a study's tables, where `found` holds the posteriors of all the items."""
    graph, outcomes = programs.graph_of(tables, calibration.panel), tables.answers.outcome
    given = calibration.model, tables.items, tables.labels, programs.members_of(tables)
    factors, _ = jax.jit(solver.predict)(*given)
    is_near = np.isin(graph.ends, chosen).any(axis=0)
    before, quantiles = jax.device_get(_surroundings(factors, graph, outcomes, is_near))
    members, graph, answers = _neighbourhood(graph, is_near, chosen)
    before, quantiles = Normal(*(x[members] for x in before)), quantiles[members]
    graph = graph.with_outcomes(outcomes[answers])
    places, dtype = np.searchsorted(members, chosen), quantiles.dtype

    def answered(perceived: Array) -> None:
        observe_answers("y", factors.parameters, perceived, graph)

    def noises() -> dict[str, Array]:
        sites = handlers.trace(handlers.seed(answered, 0)).get_trace(jnp.asarray(before.mean))
        return {name: x["value"] for name, x in sites.items() if not x["is_observed"]}

    blank = jax.tree.map(lambda x: np.zeros(x.shape), jax.eval_shape(noises))
    start, unravel = ravel_pytree((np.zeros(len(members)), blank))

    def joint_density(variables: Array) -> Array:
        # Each perception is sampled through its own rough quantiles, which spares NUTS the walls.
        z, others = unravel(variables)
        perceived, log_jacobian = _to_perception(quantiles, z.astype(dtype))
        prior = -((perceived - before.mean) ** 2) / (2 * before.var)
        return jnp.sum(prior + log_jacobian) + log_density(answered, (perceived,), {}, others)[0]

    def value(key: Array, z: Array) -> Array:
        prior = jax.tree.map(lambda x: x[chosen], factors.prior)
        perceived, _ = _to_perception(quantiles[places], z.astype(dtype))
        draw = handlers.seed(sample_values, key)
        return draw("y", factors.warp, prior, factors.noise.of_rows(chosen), perceived)

    @jax.jit
    def extended(key: Array, draws: nuts.Draws, stride: Array) -> tuple[nuts.Draws, Check]:
        of_chains, of_values = jax.random.split(key)
        draws = nuts.extend(of_chains, joint_density, settings, draws, stride, places)
        values = jax.vmap(jax.vmap(value))(jax.random.split(of_values, draws.z.shape[:2]), draws.z)

        def summary(z: Array, values: Array, median: Array, std: Array, status: Array) -> Check:
            given = draws._replace(z=z), values - median, median, std, status
            return checking.summarise(*given, settings, "median")

        median, std = (x[chosen].astype(dtype) for x in (found.median, found.std))
        each = draws.z, values, median, std, found.status[chosen]
        check = jax.vmap(summary, (2, 2, 0, 0, 0))(*each)
        return draws, check._replace(samples=jnp.moveaxis(check.samples, 0, -1))

    draws = nuts.Draws.blank(settings, start.shape, places.shape)
    for doublings in range(checking.longest_stride(settings).bit_length()):
        draws, check = extended(key, draws, jnp.int32(2**doublings))
        if not checking.needs_more(check).any():
            break
    return check


def _to_perception(quantiles: Array, z: Array) -> tuple[Array, Array]:
    return jax.vmap(lambda own, at: transport.from_normal(own)(at))(quantiles, z)


@jax.jit
def _surroundings(
    items: ItemFactors, graph: Graph, outcomes: Array, is_near: Array
) -> tuple[Normal, Array]:
    """Each perception given all but the near pairs, and its rough quantiles given them too."""
    factors, p = items.with_answers(graph, outcomes), items.parameters
    sites = propagation.propagate(factors).sites
    window, site, answers = perception.perception_likelihood(factors, sites)
    table = perception.log_site(window, site) + perception.log_answers(p, window, answers)
    far = Site(*(jnp.where(is_near[None], 0, x) for x in sites.ends))
    far = propagation.by_item(
        propagation.by_voice(far, graph, len(table)), graph.voice_variances(p)
    )
    measured = propagation.perception_cavities(factors, sites.labels)
    belief = measured.times(sites.items)
    levels = jnp.asarray(transport.PROBABILITIES, table.dtype)

    def on_grid(prior: Normal, window: marginals.Window, table: Array) -> Array:
        cdf = cells.cdf(marginals.perception_masses(prior, window, table) + 1e-9)
        return jnp.interp(levels, cdf, window.centre + window.half * jnp.linspace(-1, 1, len(cdf)))

    normal = (
        belief.mean[:, None] + jnp.sqrt(belief.var)[:, None] * jax.scipy.special.ndtri(levels)[None]
    )
    quantiles = jax.vmap(on_grid)(items.prior.perception, window, table)
    is_reference = items.references.by_item(items.references.is_used, len(table))
    return measured.times(far), jnp.where(is_reference[:, None], normal, quantiles)


def _neighbourhood(
    graph: Graph, is_near: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, Graph, np.ndarray]:
    """The items in the near pairs, the graph among them alone, and its answers' places."""
    answers = np.flatnonzero(is_near[graph.pair] & (graph.weight > 0))
    pairs, pair = np.unique(graph.pair[answers], return_inverse=True)
    members = np.union1d(graph.ends[:, pairs], chosen)
    own = {
        name: getattr(graph, name)[answers]
        for name in ("first_is_left", "side", "judge", "weight", "is_single")
    }
    ends = np.searchsorted(members, graph.ends[:, pairs])
    return members, graph._replace(ends=ends, voice=graph.voice[pairs], pair=pair, **own), answers
