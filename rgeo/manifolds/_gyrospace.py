"""What hyperbolic networks use, the same on every model of constant curvature."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from rgeo._numerics import series
from rgeo._numerics.arguments import is_traced, require
from rgeo._numerics.dtypes import epsilon, widen
from rgeo._numerics.guards import asinh_sqrt, direction, safe_reciprocal, shorten
from rgeo._numerics.sharding import partitioned
from rgeo._numerics.sums import ROW, combine, dot, row_sums
from rgeo.manifolds._midpoint import einstein_midpoint
from rgeo.manifolds._shapes import as_inexact, rounded
from rgeo.manifolds._weights import checked_weights
from rgeo.manifolds.base import Manifold, Shape

Model = Literal["ball", "lorentz", "klein"]
Stretch = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Gyrospace(Manifold):
    """A space of curvature -c with Möbius operations.

    Models meet in hyperboloid coordinates: `cosh` is cosh(√c r) at distance r from the
    origin, and `sinh` is the direction times sinh(√c r) / √c.
    """

    def _c(self, x: Array) -> Array:
        raise NotImplementedError

    def _to_hyperboloid(self, x: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _from_hyperboloid(self, cosh: Array, sinh: Array) -> Array:
        raise NotImplementedError

    def _radius(self, x: Array) -> Array:
        raise NotImplementedError

    def _separation(self, x: Array, y: Array) -> tuple[Array, Array]:
        """sinh²(√c dist / 2) / c, and cosh²(√c dist / 2)."""
        raise NotImplementedError

    def _toward(self, x: Array, y: Array, stretch: Stretch) -> Array:
        """The vector at `x` towards `y` of length sinh(√c dist) / √c, times `stretch`.

        That is a function of the two numbers of `_separation`.
        """
        raise NotImplementedError

    def _chord(self, x: Array, y: Array) -> Array:
        return self._toward(x, y, lambda half2, cosh2: jnp.ones_like(half2))

    def _on_space(self, u: Array, matrix: Array) -> Array:
        """Applies a matrix to a tangent vector at the origin."""
        return jnp.einsum("...mn,...n->...m", matrix, u, precision="highest")

    def _asinh_over(self, z: Array, cosh2: Array) -> Array:
        """asinh(√z) / √z, given 1 + z too."""
        return series.asinh_over(z)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Points in uniform directions, about 1 from the origin, or 1/√|c| if that is less."""
        origin = self.origin(shape, dtype)
        spread = jax.lax.rsqrt(shape[-1] * jnp.maximum(1, jnp.abs(self._c(origin))))
        return self.exp(origin, spread * self.random_tangent(key, origin))

    def log(self, x: Array, y: Array) -> Array:
        def stretch(half2: Array, cosh2: Array) -> Array:
            return self._asinh_over(self._c(x) * half2, cosh2) * lax.rsqrt(cosh2)

        return self._toward(x, y, stretch)

    def squared_dist(self, x: Array, y: Array) -> Array:
        return self._squared_dist(*self._separation(x, y))

    def _hyperbolic_dist(self, half2: Array) -> Array:
        """The distance for c > 0, from the first number of `_separation`."""
        return 2 * self._radius(half2) * asinh_sqrt(self._c(half2) * half2)

    def _squared_dist(self, half2: Array, cosh2: Array) -> Array:
        return 4 * half2 * self._asinh_over(self._c(half2) * half2, cosh2) ** 2

    def exp_origin(self, u: Array) -> Array:
        """`exp` at the origin."""
        return self.exp(self.origin(u.shape[-1:], u.dtype), u)

    def log_origin(self, x: Array) -> Array:
        """`log` at the origin."""
        return self.log(self.origin(x.shape[-1:], x.dtype), x)

    def dist_origin(self, x: Array) -> Array:
        """The distance from the origin."""
        return self.dist(self.origin(x.shape[-1:], x.dtype), x)

    def mobius_add(self, x: Array, y: Array) -> Array:
        """x ⊕ y: `y`, moved by the translation that takes the origin to `x`."""
        raise NotImplementedError

    def gyration(self, x: Array, y: Array, z: Array) -> Array:
        """gyr[x, y] z: the rotation for which x ⊕ (y ⊕ z) = (x ⊕ y) ⊕ gyr[x, y] z.

        `z` is a point, or a tangent vector at the origin.
        """
        raise NotImplementedError

    def mobius_scale(self, x: ArrayLike, factor: ArrayLike) -> Array:
        """Multiplies the distance from the origin by `factor`: a number, or one per point."""
        x = as_inexact(x)
        u, factor = self.log_origin(widen(x)), jnp.asarray(factor, widen(x).dtype)[..., None]
        factor, u = (lax.broadcast_to_rank(a, max(factor.ndim, u.ndim)) for a in (factor, u))
        return rounded(self, self.exp_origin(combine((factor, u))), x.dtype)

    def mobius_matvec(self, x: ArrayLike, matrix: ArrayLike) -> Array:
        """Applies an m by n matrix to points of dimension n, in the origin's tangent space."""
        x = as_inexact(x)
        u, matrix = self.log_origin(widen(x)), jnp.asarray(matrix, widen(x).dtype)
        size = self._to_hyperboloid(u)[1].shape[-1]
        if matrix.ndim < 2 or matrix.shape[-1] != size:
            raise ValueError(
                f"These points have dimension {size}, so matrix must have shape (m, {size}), "
                f"but it has shape {matrix.shape}."
            )
        rank = max(u.ndim + 1, matrix.ndim)
        lift = jax.lax.broadcast_to_rank
        image = self._on_space(lift(u, rank - 1), lift(matrix, rank))
        return rounded(self, self.exp_origin(image), x.dtype)

    def hyperplane_dist(self, x: Array, point: Array, normal: Array) -> Array:
        """The signed distance from `x` to a hyperplane, positive on the side of `normal`.

        The hyperplane passes through `point`, at right angles to the tangent vector `normal`.
        """
        normal = direction(normal, ROW)
        along = self.inner(point, self._chord(point, x), normal)
        return self._from_sinh(along * safe_reciprocal(self.norm(point, normal)))

    def _from_sinh(self, sinh: Array) -> Array:
        """The distance d for which this is sinh(√c d) / √c."""
        square = self._c(sinh) * sinh**2
        return sinh * self._asinh_over(square, jnp.maximum(1 + square, epsilon(sinh)))

    def midpoint(self, points: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Einstein midpoint over the last batch axis: a weighted mean in closed form.

        Args:
            points: An array of shape `(..., n, d)`.
            weights: Numbers that are 0 or more, of shape `(..., n)`. The default is equal.
        """
        points = as_inexact(points)
        return _midpoint(self, points, checked_weights(self, points, weights))

    def to_model(self, x: ArrayLike, model: Model) -> Array:
        """The same points in the "ball", "lorentz" or "klein" model of the same curvature."""
        x = widen(as_inexact(x))
        self.validate(x.shape, x.dtype)
        self._require_model(x, model)
        cosh, sinh = self._to_hyperboloid(x)
        if model == "lorentz":
            return jnp.concatenate([cosh / jnp.sqrt(self._c(x)), sinh], -1)
        inside = (1 - MARGIN * epsilon(x)) / jnp.sqrt(self._c(x))
        return shorten(sinh / (cosh if model == "klein" else 1 + cosh), inside)

    def from_model(self, x: ArrayLike, model: Model) -> Array:
        """The inverse of `to_model`."""
        x = widen(as_inexact(x))
        self._require_model(x, model)
        sinh = x[..., 1:] if model == "lorentz" else x
        square = self._c(x) * dot(sinh, sinh, ROW)
        if model == "lorentz":
            return self._from_hyperboloid(jnp.sqrt(1 + square), sinh)
        gap = edge_gap(square)
        if model == "klein":
            return self._from_hyperboloid(1 / jnp.sqrt(gap), x / jnp.sqrt(gap))
        return self._from_hyperboloid(2 / gap - 1, 2 * x / gap)

    def _require_model(self, x: Array, model: str) -> None:
        if model not in ("ball", "lorentz", "klein"):
            raise ValueError(f"model must be 'ball', 'lorentz' or 'klein', but it is {model!r}.")
        if not is_traced(c := self._c(x)) and c <= 0:
            raise ValueError(f"The hyperbolic models need a negative curvature, unlike {self}.")


# Points stay this many roundings inside an edge, so that the gap keeps its first digit.
MARGIN = 32


def edge_gap(square: Array) -> Array:
    """1 - `square`: one rounding for a point at the edge, and NaN for one that is outside."""
    gap, rounding = 1 - square, epsilon(square)
    edge = jnp.where(gap >= -MARGIN * rounding, rounding / 2, jnp.nan)
    return jnp.where(gap > rounding / 2, gap, edge)


def gyrate(c: Array, cosine: Array, x: Array, chord: Array, u: Array, square: Array) -> Array:
    """Rotates `u` as the rotor `cosine` + c x∧chord does, whose squared norm is `square`."""
    xx, xs, ss, xu, su = row_sums(x * x, x * chord, chord * chord, x * u, chord * u)
    weight = 2 * c * safe_reciprocal(square)
    along_x = cosine * su + c * (su * xs - xu * ss)
    along_chord = cosine * xu + c * (su * xx - xu * xs)
    return u + combine((weight * along_x, x), (-weight * along_chord, chord))


def require_hyperbolic(c: ArrayLike) -> None:
    expected = "above 0 (the curvature is -c; for one of any sign, use rgeo.Stereographic)"
    require("c", c, lambda c: c > 0, expected)


@jax.jit
def _midpoint(space: Gyrospace, points: Array, weights: Array) -> Array:
    def run(space: Gyrospace, given: Array, weights: Array) -> Array:
        points = lax.broadcast_to_rank(widen(given), max(given.ndim, weights.ndim + 1))
        weights = lax.broadcast_to_rank(weights, points.ndim - 1)
        # A point without weight may be anything, so the arithmetic must not see it.
        broken = ~jnp.isfinite(sum(space._to_hyperboloid(lax.stop_gradient(points)))).all(-1)
        spoilt = jnp.einsum("...m,...m->...", weights, broken.astype(weights.dtype)) > 0
        cosh, sinh = space._to_hyperboloid(jnp.where(broken[..., None], 0, points))
        cosh, sinh, is_empty = einstein_midpoint(space._c(points), cosh, sinh, weights)
        found = jnp.where(
            spoilt[..., None] | is_empty, jnp.nan, space._from_hyperboloid(cosh, sinh)
        )
        return rounded(space, found, given.dtype)

    return partitioned(run, space, points, weights)
