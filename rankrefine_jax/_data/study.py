"""All that the methods know of a job, as NumPy arrays."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


@dataclass(frozen=True)
class Comparisons:
    """The answered comparisons of a query with a reference, one entry each.

    They are sorted by query, then by reference, judge, side and outcome.
    """

    query: np.ndarray  # int32, an index into the queries
    reference: np.ndarray  # int32, an index into the references
    outcome: np.ndarray  # float32; 1 where the query is judged greater, on whichever side
    query_on_left: np.ndarray  # bool
    judge: np.ndarray  # int32, an index into `Study.judges`

    @classmethod
    def of(
        cls,
        query: ArrayLike = (),
        reference: ArrayLike = (),
        outcome: ArrayLike = (),
        *,
        query_on_left: ArrayLike = True,
        judge: ArrayLike = 0,
    ) -> Self:
        """Broadcast, flatten and sort the arrays, leaving out the NaN outcomes."""
        query, reference, judge, query_on_left, outcome = _sorted_answers(
            [(query, np.int32), (reference, np.int32), (judge, np.int32), (query_on_left, bool)],
            outcome,
        )
        return cls(query, reference, outcome, query_on_left, judge)

    def __len__(self) -> int:
        return len(self.outcome)


@dataclass(frozen=True)
class Pairs:
    """The answered comparisons of two references, sorted by left, right, judge and outcome."""

    left: np.ndarray  # int32, an index into the references
    right: np.ndarray
    outcome: np.ndarray  # float32; 1 where left is judged greater
    judge: np.ndarray  # int32, an index into `Study.judges`

    @classmethod
    def of(
        cls,
        left: ArrayLike = (),
        right: ArrayLike = (),
        outcome: ArrayLike = (),
        *,
        judge: ArrayLike = 0,
    ) -> Self:
        """Broadcast, flatten and sort the arrays, leaving out the NaN outcomes."""
        left, right, judge, outcome = _sorted_answers(
            [(left, np.int32), (right, np.int32), (judge, np.int32)], outcome
        )
        return cls(left, right, outcome, judge)

    def __len__(self) -> int:
        return len(self.outcome)


@dataclass(frozen=True)
class Links:
    """Answers about any two items, which are numbered with the queries before the references."""

    left: np.ndarray
    right: np.ndarray
    outcome: np.ndarray  # 1 where left is judged greater
    judge: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(
        cls,
        left: ArrayLike = (),
        right: ArrayLike = (),
        outcome: ArrayLike = (),
        *,
        judge: ArrayLike = 0,
        weight: ArrayLike = 1.0,
    ) -> Self:
        types = np.int32, np.int32, np.float32, np.int32, np.float32
        columns = map(np.asarray, (left, right, outcome, judge, weight), types)
        return cls(*(column.reshape(-1) for column in np.broadcast_arrays(*columns)))

    @classmethod
    def joined(cls, *parts: "Links") -> Self:
        return cls(*(np.concatenate([getattr(x, c.name) for x in parts]) for c in fields(cls)))

    def sorted(self) -> "Links":
        return subset(self, np.lexsort([getattr(self, column.name) for column in fields(self)]))

    def __len__(self) -> int:
        return len(self.outcome)


@dataclass(frozen=True)
class Measurements:
    """Every label of every reference, sorted by reference."""

    reference: np.ndarray
    value: np.ndarray
    censored: np.ndarray
    std: np.ndarray  # 0 if the label is exact, and NaN if the repeats must show its error

    @property
    def means(self) -> np.ndarray:
        return self._total(self.value) / self._total(None)

    @property
    def censored_means(self) -> np.ndarray:
        """A mean that takes in a limit is a limit too."""
        return np.where(self._total(self.censored < 0), -1.0, self._total(self.censored > 0) > 0)

    @property
    def filled_std(self) -> np.ndarray:
        """With the scatter of all the repeats for each error that is not stated."""
        is_open = np.isnan(self.std)
        scatter = np.sum((self.value - self.means[self.reference])[is_open] ** 2)
        freedom = np.sum(1 - 1 / self._total(None)[self.reference[is_open]])
        return np.where(is_open, np.sqrt(scatter / (freedom or 1)), self.std)

    @property
    def std_of_means(self) -> np.ndarray:
        return np.sqrt(self._total(self.filled_std**2)) / self._total(None)

    def _total(self, column: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.reference, column)

    def __len__(self) -> int:
        return len(self.value)


class Grouping(NamedTuple):
    codes: np.ndarray  # each item's place in `names`, or -1 if its table has no such column
    names: tuple[str, ...]


class Content(NamedTuple):
    """The columns that say what the items are."""

    features: tuple[str, ...] = ()
    smiles: str | None = None
    text: str | None = None
    text_model: str = "Xenova/all-MiniLM-L6-v2"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.smiles, self.text, *self.features) if name]


@dataclass(frozen=True, kw_only=True)
class Study:
    """The queries, the references and the judge's answers. Labels are float64.

    `Inputs.study` checks tables and builds one, with the items sorted by id so that the order of
    the rows cannot matter. One that is built from arrays keeps their order and needs no ids:

    >>> study = Study(
    ...     prediction=np.array([0.5, 2.0]),
    ...     reference_value=np.array([0.0, 1.0, 3.0]),
    ...     comparisons=Comparisons.of([[0], [1]], [0, 1, 2], [[1, 0, 0], [1, 1, np.nan]]),
    ... )
    >>> study.counts
    array([3, 2])
    """

    prediction: np.ndarray
    std: np.ndarray | None = None
    reference_value: np.ndarray
    reference_prediction: np.ndarray | None = None
    reference_std: np.ndarray | None = None
    comparisons: Comparisons = field(default_factory=Comparisons.of)
    pairs: Pairs = field(default_factory=Pairs.of)
    judges: tuple[str, ...] = ("",)  # "" stands for a judge who is not named
    query_ids: np.ndarray | None = None  # as text
    reference_ids: np.ndarray | None = None

    # Only the calibrated method reads these, and only it allows NaN in a prediction or a std.
    # An array over all the items has the queries first.
    others: Links = field(default_factory=Links.of)  # of two queries, or implied by a ranking
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, Grouping] = field(default_factory=dict)
    features: dict[str, np.ndarray] = field(default_factory=dict)  # blocks, from the `content`
    content: Content = field(default_factory=Content)
    reference_censored: np.ndarray | None = None  # -1 for an upper limit, and 1 for a lower one
    measurements: Measurements | None = None  # if any, `reference_value` holds their means
    bounds: tuple[float | None, float | None] = (None, None)

    @property
    def n_queries(self) -> int:
        return len(self.prediction)

    @property
    def n_references(self) -> int:
        return len(self.reference_value)

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of comparisons of each query."""
        queries = np.arange(self.n_queries + 1, dtype=np.int32)
        return np.diff(np.searchsorted(self.comparisons.query, queries))

    @cached_property
    def links(self) -> Links:
        """Every answer, with its items on the sides where they stood."""
        own, pairs, n = self.comparisons, self.pairs, self.n_queries
        ends = np.stack([own.query, own.reference + n])
        left, right = np.where(own.query_on_left, ends, ends[::-1])
        outcome = np.where(own.query_on_left, own.outcome, 1 - own.outcome)
        links = Links.joined(
            Links.of(left, right, outcome, judge=own.judge),
            Links.of(pairs.left + n, pairs.right + n, pairs.outcome, judge=pairs.judge),
            self.others,
        )
        # `others` becomes a view of the same answers, so that a large study holds them once.
        object.__setattr__(self, "others", subset(links, slice(len(own) + len(pairs), None)))
        return links

    def of_items(
        self, of_queries: np.ndarray | None, of_references: np.ndarray | None
    ) -> np.ndarray:
        """One array over all the items, with NaN for a part that is `None`."""
        parts = (of_queries, self.n_queries), (of_references, self.n_references)
        return np.concatenate([np.full(n, np.nan) if x is None else x for x, n in parts])

    def of_only(self, items: np.ndarray) -> "Study":
        """These items, which ascend, and the answers among them."""
        queries = items[items < self.n_queries]
        references = items[len(queries) :] - self.n_queries
        columns = {
            column.name: x[references if column.name.startswith("reference") else queries]
            for column in fields(self)
            if isinstance(x := getattr(self, column.name), np.ndarray)
        }
        number = np.full(self.n_queries + self.n_references, -1, np.int32)
        number[items] = np.arange(len(items))
        links = replace(self.links, left=number[self.links.left], right=number[self.links.right])
        if (rows := self.measurements) is not None:
            rows = subset(rows, np.isin(rows.reference, references))
            rows = replace(rows, reference=np.searchsorted(references, rows.reference))
        return replace(
            self,
            **columns,
            measurements=rows,
            scores={name: x[items] for name, x in self.scores.items()},
            features={name: x[items] for name, x in self.features.items()},
            groups={name: x._replace(codes=x.codes[items]) for name, x in self.groups.items()},
        ).with_links(subset(links, np.minimum(links.left, links.right) >= 0))

    def with_links(self, links: Links) -> "Study":
        """The same items, with these answers in place of their own."""
        n = self.n_queries
        low, high = np.minimum(links.left, links.right), np.maximum(links.left, links.right)
        is_other = (high < n) | (links.weight != 1)
        own, paired = (subset(links, ~is_other & kind) for kind in (low < n, low >= n))
        on_left = own.left < own.right
        comparisons = Comparisons.of(
            np.minimum(own.left, own.right),
            np.maximum(own.left, own.right) - n,
            np.where(on_left, own.outcome, 1 - own.outcome),
            query_on_left=on_left,
            judge=own.judge,
        )
        pairs = Pairs.of(paired.left - n, paired.right - n, paired.outcome, judge=paired.judge)
        others = subset(links, is_other).sorted()
        return replace(self, comparisons=comparisons, pairs=pairs, others=others)


_Answers = TypeVar("_Answers", Comparisons, Pairs, Links, Measurements)


def subset(answers: _Answers, keep: np.ndarray | slice) -> _Answers:
    """The answers that a mask or an index selects."""
    return type(answers)(*(getattr(answers, column.name)[keep] for column in fields(answers)))


def _sorted_answers(keys: list[tuple[Any, DTypeLike]], outcome: Any) -> list[np.ndarray]:
    """The keys and then the outcome, as flat arrays in lexical order."""
    typed = [np.asarray(array, dtype) for array, dtype in [*keys, (outcome, np.float32)]]
    columns = [array.reshape(-1) for array in np.broadcast_arrays(*typed)]
    answered = ~np.isnan(columns[-1])
    if not answered.all():
        columns = [column[answered] for column in columns]

    # Floats from 0 to 1 sort as their bits do, and few bits vary if they are all 0, 0.5 or 1.
    bits = np.abs(columns[-1]).view(np.uint32)
    used = int(np.bitwise_or.reduce(bits)) or 1
    unused = (used & -used).bit_length() - 1
    bits >>= unused
    *columns, bits = _sort_together([*columns[:-1], bits])
    return [*columns, (bits << unused).view(np.float32)]


def _sort_together(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Sort rows of whole numbers. Packed into one word each, they sort far faster."""
    widths = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(widths) > 63:
        order = np.lexsort(columns[::-1])
        return [column[order] for column in columns]
    packed = np.zeros(len(columns[0]), np.int64)
    for column, width in zip(columns, widths, strict=True):
        packed <<= width
        packed |= column
    packed.sort()
    unpacked = []
    for column, width in zip(columns[::-1], widths[::-1], strict=True):
        unpacked.append((packed & (2**width - 1)).astype(column.dtype))
        packed >>= width
    return unpacked[::-1]
