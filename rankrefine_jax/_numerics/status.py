"""The codes that results carry in their `status`."""

import enum


class Status(enum.IntEnum):
    """How a row, or a fit, came out.

    0 is success. Codes from 1 to 99 are warnings and come with a usable result. Codes from 100 up
    are errors and come with NaN. Tables show the name in lower case.

    >>> Status.USELESS_JUDGE.is_error, Status.INVALID_INPUT.is_error
    (False, True)
    >>> import jax.numpy as jnp
    >>> Status(jnp.array(2)).name
    'USELESS_JUDGE'
    """

    OK = 0

    FAULTLESS_JUDGE = 1
    USELESS_JUDGE = 2
    REVERSED_JUDGE = 3
    NO_PAIRS = 4
    ABOVE_REFERENCES = 5
    BELOW_REFERENCES = 6
    LITTLE_DATA = 7
    ONE_SIDED_PAIRS = 8
    SHIFTED_POOL = 9
    COARSE_QUADRATURE = 10
    UNSETTLED = 11
    OUTLYING_LABEL = 12
    EXTRAPOLATED = 13
    CONTRADICTED_FIT = 14

    INVALID_INPUT = 100
    NOT_CONVERGED = 101
    NO_COMPARISONS = 102
    NO_MAXIMUM = 103

    @classmethod
    def _missing_(cls, value: object) -> "Status | None":
        """Take a result's `status` as it comes, in an array with no axes."""
        item = getattr(value, "item", None)
        return cls(item()) if item else None

    @property
    def is_error(self) -> bool:
        """Whether the result that carries this code is NaN."""
        return self >= Status.INVALID_INPUT

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "Success.",
    Status.FAULTLESS_JUDGE: (
        "The judge ordered every pair correctly, so the penalty sets the temperature. "
        "Ask about closer pairs to measure it."
    ),
    Status.USELESS_JUDGE: (
        "The judge's answers cannot be told from a coin's. Ask more pairs, or try another judge."
    ),
    Status.REVERSED_JUDGE: (
        "The judge tends to call the smaller item greater. Check that outcome 1 means "
        "'left is greater', and that the question asks for the right direction."
    ),
    Status.NO_PAIRS: (
        "No answered pair has two different values, so the judge could not be measured. "
        "Put pairs of references to the judge."
    ),
    Status.ABOVE_REFERENCES: (
        "The query beat every reference that it met, so the comparisons give it no upper bound. "
        "Measure it, or compare it with greater references."
    ),
    Status.BELOW_REFERENCES: (
        "The query lost to every reference that it met, so the comparisons give it no lower "
        "bound. Measure it, or compare it with smaller references."
    ),
    Status.LITTLE_DATA: (
        "There is too little to calibrate on, so the results are rough, and their intervals may be "
        "too narrow. Add references."
    ),
    Status.ONE_SIDED_PAIRS: (
        "The greater reference always stands on the same side, so a faultless judge cannot be "
        "told from one who always picks that side. Ask with the sides shuffled."
    ),
    Status.SHIFTED_POOL: (
        "The queries seem to lie away from the references, so the results extrapolate. "
        "Measure a few of the queries and add them to the references."
    ),
    Status.COARSE_QUADRATURE: (
        "The posterior has detail finer than the quadrature's nodes, so its summaries may miss "
        "the stated tolerance."
    ),
    Status.UNSETTLED: (
        "The fit or its sites were still moving at the last step, so the results are rough. "
        "Hold them against NUTS with `rankrefine check`."
    ),
    Status.OUTLYING_LABEL: (
        "The value is so far from what everything else says of its item that it was taken for a "
        "blunder, and left out of the fit. Check its digits and its unit."
    ),
    Status.EXTRAPOLATED: (
        "One of the item's numbers lies beyond those of all the references, so the interval is "
        "wider. If it is a code for a failure, leave the cell empty. If not, measure such an item."
    ),
    Status.CONTRADICTED_FIT: (
        "This batch contradicts the saved fit, so the results cannot be trusted. Correct the "
        "batch, or fit it afresh."
    ),
    Status.INVALID_INPUT: (
        "An input is out of range. Predictions and compared references must be finite, std and "
        "weights finite and not negative, the temperature finite and positive, and outcomes "
        "between 0 and 1. In place of an infinite std, give a large one."
    ),
    Status.NO_COMPARISONS: "A rank-only estimate needs at least one answered comparison.",
    Status.NO_MAXIMUM: (
        "The search ended at no smooth maximum: the posterior is flat, kinked, cut off or "
        "unbounded there, or is not a number. Check that link gives a log probability and prior a "
        "log density, each with two finite derivatives, and plot log_posterior."
    ),
    Status.NOT_CONVERGED: (
        "The solver did not reach its tolerance. Rescale the labels, or compute in float64."
    ),
}
