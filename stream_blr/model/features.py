"""Turns a reading's named features into the columns of the regression, which are called its design row.

A stored row has one coefficient for each column, so the order of the columns must never change.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream_blr.model.contract import Floats


class FeatureMap:
    """Lays out the columns: the constant, then the features, then their higher powers, then the products.

    The `linear` features follow the others, and `degree` does not apply to them.

    >>> FeatureMap(["raw", "rh"], intercept=True, degree=2, products=[["raw", "rh"]]).columns
    ('intercept', 'raw', 'rh', 'raw^2', 'rh^2', 'raw*rh')
    """

    def __init__(
        self,
        names: Sequence[str],
        *,
        intercept: bool,
        degree: int,
        products: Sequence[Sequence[str]],
        linear: Sequence[str] = (),
    ) -> None:
        with_powers, names = names, (*names, *linear)
        positions = {name: position for position, name in enumerate(names)}
        # A term is keyed by the sorted positions of its factors, so that raw*rh and rh*raw are one.
        terms: dict[tuple[int, ...], str] = {}
        for power in range(2, degree + 1):
            for position, name in enumerate(with_powers):
                terms[(position,) * power] = f"{name}^{power}"
        for product in products:
            for name in product:
                if name not in positions:
                    raise ValueError(
                        f"the product {'*'.join(product)} needs the feature {name!r}, "
                        f"and the features are {', '.join(names)}"
                    )
            if len(product) > 1:
                terms.setdefault(tuple(sorted(positions[name] for name in product)), _label(product))
        self._first_feature = int(intercept)
        self._first_term = self._first_feature + len(names)
        self._terms = tuple(terms)
        constant = ["intercept"] if intercept else []
        self.columns: tuple[str, ...] = (*constant, *names, *terms.values())

    def columns_with(self, names: Sequence[str]) -> tuple[int, ...]:
        """Return the columns that have any of these features as a factor."""
        plain = self.columns[self._first_feature : self._first_term]
        wanted = {position for position, name in enumerate(plain) if name in names}
        factors = [*((position,) for position in range(len(plain))), *self._terms]
        return tuple(column for column, own in enumerate(factors, self._first_feature) if wanted.intersection(own))

    def expand(self, x: Floats) -> Floats:
        """Turn n readings into n design rows. A term that overflows is left for the caller to refuse."""
        design = np.empty((len(x), len(self.columns)))
        design[:, : self._first_feature] = 1.0
        design[:, self._first_feature : self._first_term] = x
        if self._terms:
            with np.errstate(over="ignore", invalid="ignore"):
                for column, (first, *others) in enumerate(self._terms, self._first_term):
                    term = x[:, first]
                    for position in others:
                        term = term * x[:, position]
                    design[:, column] = term
        return design


def _label(product: Sequence[str]) -> str:
    """Return the name of a product, such as raw^2*rh."""
    return "*".join(name if power == 1 else f"{name}^{power}" for name, power in Counter(product).items())
