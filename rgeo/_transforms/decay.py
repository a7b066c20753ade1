"""The two kinds of weight decay."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.paths import Path, PyTree, by_path, is_absent, show, show_all
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._numerics.arguments import is_plain_zero, require_non_negative, with_real_numbers
from rgeo._numerics.dtypes import mixing_dtypes
from rgeo._transforms.buffers import no_steps
from rgeo._transforms.descent import Rate, rate_at, require_rate
from rgeo._transforms.walk import Transformation, Walk
from rgeo.manifolds.base import Manifold

Mask: TypeAlias = PyTree | Callable[[PyTree], PyTree] | None


@with_real_numbers
def l2_regularization(
    weight_decay: ArrayLike, manifolds: Manifolds, *, mask: Mask = None
) -> Transformation:
    """Adds `weight_decay * x` to Euclidean gradients. It goes before an optimiser.

    Args:
        weight_decay: The weight of half the squared Euclidean norm in the objective.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        mask: Which leaves it applies to, as in optax: a tree of booleans that may stop
            short of the leaves, or a function from `params` to one.
    """
    parse(manifolds)
    require_non_negative(weight_decay=weight_decay)
    if is_plain_zero(weight_decay):
        return optax.with_extra_args_support(optax.identity())

    def update(
        updates: PyTree, state: optax.EmptyState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.EmptyState]:
        return _add(
            lambda _, x: x * jnp.asarray(weight_decay).astype(x.dtype),
            updates,
            params,
            manifolds,
            mask,
            extra,
        ), state

    return Transformation(lambda params: optax.EmptyState(), update)


class GeodesicDecayState(NamedTuple):
    """The state of `geodesic_decay`.

    Attributes:
        count: The step that a schedule sees.
    """

    count: Array  # type: ignore[assignment]


@with_real_numbers
def geodesic_decay(
    learning_rate: Rate, manifolds: Manifolds, *, weight_decay: ArrayLike = 1e-4, mask: Mask = None
) -> Transformation:
    """Adds a step of `learning_rate * weight_decay` of the way to the origin.

    It goes after an optimiser, whose rate it should share. On Euclidean leaves it is
    AdamW's decay, and on compact manifolds it does nothing. `mask` is as in
    `l2_regularization`.

    Examples:
        >>> ball, x = rgeo.PoincareBall(), jnp.array([0.9, 0.0])
        >>> tx = rgeo.geodesic_decay(0.1, ball, weight_decay=0.1)
        >>> y = rgeo.apply_updates(x, tx.update(0 * x, tx.init(x), x)[0], ball)
        >>> round(float(ball.dist_origin(y) / ball.dist_origin(x)), 5)
        0.99
    """
    parse(manifolds)
    require_rate(learning_rate)
    require_non_negative(weight_decay=weight_decay)

    def update(
        updates: PyTree, state: GeodesicDecayState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, GeodesicDecayState]:
        rate = rate_at(learning_rate, state.count)

        def pull(manifold: Manifold, x: Array) -> Array:
            return manifold.decay_update(
                x, (jnp.asarray(rate, x.real.dtype) * weight_decay).astype(x.real.dtype)
            )

        if not is_plain_zero(weight_decay):
            updates = _add(pull, updates, params, manifolds, mask, extra)
        return updates, GeodesicDecayState(optax.safe_increment(state.count))

    return Transformation(lambda params: GeodesicDecayState(no_steps()), update)


@mixing_dtypes()
def _add(
    term: Callable[[Manifold, Array], Array],
    updates: PyTree,
    params: PyTree,
    manifolds: Manifolds,
    mask: Mask,
    extra: dict[str, Any],
) -> PyTree:
    walk = Walk(updates, params, manifolds, extra)
    masked = by_path(True if mask is None else mask(params) if callable(mask) else mask)
    flags = {path: _flag(masked, path) for path in walk.given}
    chosen = {path: u for path, u in walk.given.items() if flags[path] is not False}
    terms = walk.map(lambda manifold, x, u: term(manifold, x), chosen)
    for path, flag in flags.items():
        if path in terms and flag is not True:
            terms[path] = jnp.where(flag, terms[path], 0)
    return walk.updates({path: chosen[path].astype(t.dtype) + t for path, t in terms.items()})


def _flag(flags: dict[Path, Any], path: Path) -> Any:
    for end in range(len(path) + 1):
        if not is_absent(flag := flags.get(path[:end])):
            return flag
    raise ValueError(
        f"The mask has no entry for leaf {show(path)}, only for {show_all(flags)}. Give a tree "
        "of booleans that mirrors the parameters."
    )
