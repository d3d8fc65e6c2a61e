"""Hold some items' posteriors against NUTS on the model of them and of all whom they met.

Their answers and their opponents are sampled jointly. The rest of the study enters through what it
says of those opponents, so the cost does not grow with it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.infer import MCMC, NUTS

from rankrefine_jax._models.calibrated import programs, solver
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import marginals, perception, propagation
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.tables import Tables
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._models.calibrated.solver import ItemFactors
from rankrefine_jax._models.sampling import checking, nuts, transport
from rankrefine_jax._models.sampling.checking import Check, Target
from rankrefine_jax._models.sampling.twin import observe_answers, sample_values, standard_normal
from rankrefine_jax._numerics import cells
from rankrefine_jax._numerics.normal import Normal, Site

_LEAST_WARM_UP, _MAX_TREE_DEPTH, _MOST_DOUBLINGS = 300, 6, 3


def check_items(
    key: Array,
    calibration: Calibration,
    tables: Tables,
    found: Posterior,
    chosen: np.ndarray,
    settings: nuts.Settings,
) -> Check:
    """Check `found`, the posteriors of all the items, on the `chosen` queries."""
    graph, outcomes = programs.graph_of(tables, calibration.panel), tables.answers.outcome
    given = calibration.model, tables.items, tables.labels, programs.members_of(tables)
    factors, _ = jax.jit(solver.predict)(*given)
    is_near = np.isin(graph.ends, chosen).any(axis=0)
    before, quantiles = jax.device_get(_surroundings(factors, graph, outcomes, is_near))
    members, graph, answers = _neighbourhood(graph, is_near, chosen)
    before, quantiles = Normal(*(x[members] for x in before)), quantiles[members]
    graph = graph.with_outcomes(outcomes[answers])

    def to_perception(z: Array) -> tuple[Array, Array]:
        return jax.vmap(lambda own, at: transport.from_normal(own)(at))(quantiles, z)

    def twin() -> None:
        # Each perception is sampled through its own rough quantiles, which spares NUTS the walls.
        z = standard_normal("z", len(members), quantiles.dtype)
        perceived, log_jacobian = to_perception(z)
        prior = -((perceived - before.mean) ** 2) / (2 * before.var)
        numpyro.factor("prior", jnp.sum(prior + log_jacobian + z**2 / 2))
        observe_answers("y", factors.parameters, perceived, graph)

    @jax.jit
    def judged(key: Array, z: Array, diverged: Array) -> Check:
        prior, noise = (
            jax.tree.map(lambda x: x[chosen], factors.prior),
            factors.noise.of_rows(chosen),
        )
        places = np.searchsorted(members, chosen)

        def value(key: Array, z: Array) -> Array:
            draw = numpyro.handlers.seed(sample_values, key)
            return draw("y", factors.warp, prior, noise, to_perception(z)[0][places])

        def summary(z: Array, values: Array, median: Array, std: Array, status: Array) -> Check:
            target = Target(jnp.zeros_like, z, lambda x: x - median, median, std, status)
            return checking.summarise(nuts.Draws(z, diverged), values, target, settings, "median")

        values = jax.vmap(jax.vmap(value))(jax.random.split(key, z.shape[:2]), z)
        estimates = (x[chosen] for x in (found.median, found.std, found.status))
        check = jax.vmap(summary, (2, 2, 0, 0, 0))(z[..., places], values, *estimates)
        return check._replace(samples=jnp.moveaxis(check.samples, 0, -1))

    sampler = MCMC(
        NUTS(twin, max_tree_depth=_MAX_TREE_DEPTH, adapt_mass_matrix=False),
        num_warmup=max(settings.warmup, _LEAST_WARM_UP),
        num_samples=settings.draws,
        num_chains=settings.chains,
        chain_method="vectorized",
        progress_bar=False,
    )
    runs: list[tuple[Array, Array]] = []
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        sampler.warmup(key, extra_fields=("diverging",))
        # Chains that have not mixed are doubled in length, and thinned to the same number of draws.
        for stride in 2 ** np.arange(_MOST_DOUBLINGS + 1):
            while len(runs) < stride:
                sampler.run(sampler.post_warmup_state.rng_key, extra_fields=("diverging",))
                sampler.post_warmup_state = sampler.last_state
                runs.append(
                    (sampler.get_samples(True)["z"], sampler.get_extra_fields(True)["diverging"])
                )
            z, diverged = (np.concatenate(x, axis=1)[:, ::stride] for x in zip(*runs, strict=True))
            check = judged(jax.random.fold_in(key, 1), z, diverged)
            if check.converged.all():
                break
    return check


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
