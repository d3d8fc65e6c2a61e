"""Say in words what each kind of evidence did for the held-out references."""

from typing import NamedTuple, Self

import numpy as np

from rankrefine_jax._data.messages import listed
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.held_out import FEWEST_REFERENCES

_Z_90 = 1.645


class Gain(NamedTuple):
    """The share by which the mean error fell, and its 90% interval."""

    share: float
    low: float
    high: float

    @classmethod
    def of(cls, before: np.ndarray, after: np.ndarray) -> Self:
        size = before.mean() or 1
        left = after.mean() / size
        share = float(before.mean() / size - left)
        doubt = float(_Z_90 * np.std(after - left * before, ddof=1) / np.sqrt(len(after)) / size)
        return cls(share, share - doubt, min(share + doubt, 1.0))


def kinds_of(study: Study) -> list[str]:
    given = {"comparisons": len(study.links), "scores": study.scores, "features": study.features}
    return [kind for kind, evidence in given.items() if evidence]


def verdict(
    study: Study, is_coin: bool, alone: dict[str, Gain], together: Gain | None
) -> tuple[bool | None, str]:
    """From the gain of each kind by itself and of all, as far as the references measured them.

    Each gain is over the recalibrated regressor, or over a guess if there is none.
    """
    kinds, has_predictions = kinds_of(study), study.reference_prediction is not None
    has_regressor = has_predictions or np.isfinite(study.prediction).any()
    if not kinds and has_regressor:
        return None, "There is no other evidence, so the regressor was only recalibrated."
    if not kinds:
        known = "the measured values" + " and the groups" * bool(study.groups)
        return None, f"There is no evidence but {known}."

    def sentence(subject: str, gain: Gain) -> str:
        return _of_regressor(subject, gain) if has_predictions else _of_guess(subject, gain, study)

    helping = [kind for kind, gain in alone.items() if gain.low > 0]
    sentences = [sentence(kind, alone[kind]) for kind in helping]
    if together and len(helping) > 1:
        sentences.append(f"All together cut it by {together.share:.0%}.")
    idle = [kind for kind in kinds if kind not in helping]
    if is_coin and "comparisons" in idle:
        idle.remove("comparisons")
        sentences.append("The comparisons add nothing: they cannot be told from a coin's answers.")
    tested = [kind for kind in idle if kind in alone]
    if tested and helping:
        sentences.append(f"The {listed(tested)} show no clear gain of their own.")
    elif tested and together:
        sentences.append(sentence(listed(tested) + " together" * (len(tested) > 1), together))
    if untested := listed([kind for kind in idle if kind not in alone]):
        sentences.append(
            f"Whether the {untested} help is unknown: measuring it takes at least "
            f"{FEWEST_REFERENCES} references, with {untested} of their own."
        )
    if together and has_regressor and not has_predictions:
        sentences.append(
            "Whether they help a regressor is unknown until the references have predictions."
        )
    return (together.low > 0 if together and has_predictions else None), " ".join(sentences)


def guess_of(study: Study) -> str:
    """What there is to beat without a regressor."""
    has_groups = any(len(grouping.names) > 1 for grouping in study.groups.values())
    return "a guess from the groups" if has_groups else "a constant guess"


def _of_guess(subject: str, gain: Gain, study: Study) -> str:
    guess = guess_of(study)
    if gain.low > 0:
        return f"The {subject} beat {guess}: they cut the error by {_with_interval(gain)}."
    return f"The {subject} do not clearly beat {guess}."


def _of_regressor(subject: str, gain: Gain) -> str:
    if gain.low > 0:
        return f"The {subject} help: they cut the error by {_with_interval(gain)}."
    if max(gain.high, -gain.low) < 0.01:
        return f"The {subject} make no difference: the model found nothing in them."
    if gain.high < 0:
        return f"The {subject} do harm: they raise the error by {-gain.share:.0%}."
    return (
        f"Whether the {subject} help is open. On so few references, they could cut the "
        f"error by {gain.high:.0%} or raise it by {-gain.low:.0%} (90% interval)."
    )


def _with_interval(gain: Gain) -> str:
    return f"{gain.share:.0%} (90% interval: {gain.low:.0%} to {gain.high:.0%})"
