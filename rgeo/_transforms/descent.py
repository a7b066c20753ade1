"""The end of every optimiser's chain."""

from typing import Any, TypeAlias

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree, by_path, is_absent, replace
from rgeo._numerics.arguments import require_non_negative
from rgeo._numerics.dtypes import mixing_dtypes
from rgeo._transforms.headings import WholeStep, amend
from rgeo._transforms.walk import Transformation

Rate: TypeAlias = ArrayLike | optax.Schedule


def require_rate(rate: Rate, name: str = "learning_rate") -> None:
    if not callable(rate):
        require_non_negative(**{name: rate})


def rate_at(learning_rate: Rate, count: ArrayLike) -> ArrayLike:
    return learning_rate(count) if callable(learning_rate) else learning_rate


def descend(learning_rate: Rate) -> optax.GradientTransformation:
    """Scales by minus the learning rate."""
    require_rate(learning_rate)
    link = optax.scale_by_learning_rate(learning_rate)

    def update(updates: PyTree, state: Any, params: PyTree = None, **extra: Any) -> Any:
        amend(extra, lambda _, old: old._replace(scales=link.update(old.scales, state)[0]))
        return link.update(updates, state)

    return Transformation(link.init, update)


def chain(*links: optax.GradientTransformation) -> Transformation:
    """`optax.chain`, with updates in the gradients' dtypes.

    The links work in float32 or wider, but wrappers such as `optax.apply_if_finite` need
    updates that look like the gradients.
    """
    whole = optax.chain(*links)

    def update(
        grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        with mixing_dtypes():
            updates, state = whole.update(grads, state, params, **extra)
        given = by_path(grads)
        rounded = {
            path: like_gradient(u, given[path])
            for path, u in by_path(updates).items()
            if not is_absent(u)
        }
        return replace(updates, rounded), state

    return Transformation(whole.init, update)


def whole_step(*links: optax.GradientTransformation) -> Transformation:
    """`chain`, for links that all keep the headings true."""
    tx = chain(*links)
    return Transformation(tx.init, WholeStep(tx.update))


def like_gradient(u: Any, grad: Any) -> Any:
    """The update `u` in the dtype of `grad`."""
    dtype = jnp.result_type(grad)
    same_kind = jnp.issubdtype(dtype, jnp.inexact) and jnp.iscomplexobj(u) == jnp.iscomplexobj(grad)
    if dtype == jnp.float16:  # A finite step must not become an infinite one.
        most = float(jnp.finfo(dtype).max)
        u = jnp.where(jnp.isfinite(u), jnp.clip(u, -most, most), u)
    return u.astype(dtype) if same_kind else u
