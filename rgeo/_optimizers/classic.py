"""SGD and the adaptive family, whose Euclidean iterates are optax's."""

from jax.typing import ArrayLike, DTypeLike

from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import with_real_numbers
from rgeo._transforms.adam import adam_link, adamax_link
from rgeo._transforms.decay import Mask, geodesic_decay, l2_regularization
from rgeo._transforms.descent import Rate, chain, descend, whole_step
from rgeo._transforms.gradient import checked_start, riemannian_gradient
from rgeo._transforms.momentum import trace, trace_link
from rgeo._transforms.squares import scale_by_adadelta, scale_by_rms, scale_by_rss
from rgeo._transforms.walk import Transformation


@with_real_numbers
def sgd(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    momentum: ArrayLike | None = 0.0,
    dampening: ArrayLike = 0.0,
    nesterov: bool = False,
    weight_decay: ArrayLike = 0.0,
    accumulator_dtype: DTypeLike | None = None,
) -> Transformation:
    """Riemannian stochastic gradient descent; see `trace` for the momentum rule.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        momentum: How much of the buffer each step keeps. `None` is 0.
        dampening: How much of each gradient after the first the buffer leaves out.
        nesterov: Whether to look ahead. It needs momentum and no dampening.
        weight_decay: Adds `weight_decay * x` to the Euclidean gradient.
        accumulator_dtype: The dtype that the buffer is stored in. By default, float32 or wider.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx = rgeo.sgd(0.1, rgeo.Sphere(), momentum=0.9)
        >>> x = jnp.array([1.0, 0.0])
        >>> tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]
        Array(0.1, dtype=float32)

    References:
        Bonnabel, "Stochastic gradient descent on Riemannian manifolds" (2013).
    """
    momentum = 0.0 if momentum is None else momentum
    return whole_step(
        l2_regularization(weight_decay, manifolds),
        checked_start(manifolds),
        trace_link(momentum, manifolds, dampening, nesterov, accumulator_dtype, euclidean=True),
        descend(learning_rate),
    )


@with_real_numbers
def adam(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    amsgrad: bool = False,
    weight_decay: ArrayLike = 0.0,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    nesterov: bool = False,
) -> Transformation:
    """Riemannian Adam; see `scale_by_adam` for the rule.

    A point moves about `learning_rate` in each step, measured on its manifold.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the second moment.
        eps: Added to the root of the second moment.
        amsgrad: Whether to use the largest second moment so far.
        weight_decay: Adds `weight_decay * x` to the Euclidean gradient.
        eps_root: Added under the root of the second moment.
        mu_dtype: The dtype that the first moment is stored in. By default, float32 or wider.
        nesterov: Whether to look ahead, as `nadam` does.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx = rgeo.adam(0.1, rgeo.Sphere())
        >>> x = jnp.array([1.0, 0.0])
        >>> updates, state = tx.update(jnp.array([5.0, -7.0]), tx.init(x), x)
        >>> round(float(updates[1]), 4)
        0.1

    References:
        Bécigneul and Ganea, "Riemannian adaptive optimization methods" (2019).
    """
    return whole_step(
        l2_regularization(weight_decay, manifolds),
        checked_start(manifolds),
        adam_link(manifolds, b1, b2, eps, eps_root, amsgrad, nesterov, mu_dtype, euclidean=True),
        descend(learning_rate),
    )


@with_real_numbers
def nadam(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    nesterov: bool = True,
) -> Transformation:
    """Adam with Nesterov momentum; see `scale_by_adam` for the rule.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the second moment.
        eps: Added to the root of the second moment.
        eps_root: Added under that root.
        mu_dtype: The dtype that the first moment is stored in. By default, float32 or wider.
        nesterov: Whether to look ahead. Without that it is `adam`.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.nadam(0.1, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.1474

    References:
        Dozat, "Incorporating Nesterov Momentum into Adam" (2016).
    """
    return whole_step(
        checked_start(manifolds),
        adam_link(manifolds, b1, b2, eps, eps_root, False, nesterov, mu_dtype, euclidean=True),
        descend(learning_rate),
    )


@with_real_numbers
def adamw(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    weight_decay: Rate = 1e-4,
    mask: Mask = None,
    nesterov: bool = False,
    mu_dtype: DTypeLike | None = None,
) -> Transformation:
    """Adam with a decoupled pull to the origin; see `geodesic_decay`.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the second moment.
        eps: Added to the root of the second moment.
        eps_root: Added under that root.
        weight_decay: Times the rate, the share of its distance that a point loses in a step.
            It may be a schedule.
        mask: Which leaves decay: a tree of booleans, or a function from `params` to one.
        nesterov: Whether to look ahead, as `nadam` does.
        mu_dtype: The dtype that the first moment is stored in. By default, float32 or wider.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.adamw(0.1, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.1

    References:
        Loshchilov and Hutter, "Decoupled Weight Decay Regularization" (2019).
    """
    return whole_step(
        checked_start(manifolds),
        adam_link(manifolds, b1, b2, eps, eps_root, False, nesterov, mu_dtype, euclidean=True),
        descend(learning_rate),
        geodesic_decay(learning_rate, manifolds, weight_decay=weight_decay, mask=mask),
    )


@with_real_numbers
def adamax(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
) -> Transformation:
    """Adam with a decaying maximum for its second moment; see `scale_by_adamax`.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the largest norm.
        eps: Added to each norm.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.adamax(0.1, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.1

    References:
        Kingma and Ba, "Adam: A Method for Stochastic Optimization" (2015).
    """
    return chain(
        checked_start(manifolds),
        adamax_link(manifolds, b1, b2, eps, euclidean=True),
        descend(learning_rate),
    )


@with_real_numbers
def adagrad(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    initial_accumulator_value: ArrayLike = 0.1,
    eps: ArrayLike = 1e-7,
) -> Transformation:
    """Steps over the root of the sum of all squared norms so far; see `scale_by_rss`.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        initial_accumulator_value: What the sum starts at.
        eps: Added under the root.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.adagrad(0.1, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.0953

    References:
        Duchi, Hazan and Singer, "Adaptive Subgradient Methods" (2011).
    """
    return chain(
        riemannian_gradient(manifolds),
        scale_by_rss(manifolds, initial_accumulator_value=initial_accumulator_value, eps=eps),
        descend(learning_rate),
    )


@with_real_numbers
def decayed_adagrad(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    decay: ArrayLike = 0.95,
    eps: ArrayLike = 1e-6,
) -> Transformation:
    """PaddlePaddle's Adagrad that forgets.

    With v ← decay · v + (1 - decay) · ‖g‖², the step is -learning_rate · g / (√v + eps).

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        decay: The decay rate of the second moment.
        eps: Added to the root of the second moment.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.decayed_adagrad(0.1, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.4472
    """
    return chain(
        riemannian_gradient(manifolds),
        scale_by_rms(manifolds, decay=decay, eps=eps, eps_in_sqrt=False),
        descend(learning_rate),
    )


@with_real_numbers
def adadelta(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    rho: ArrayLike = 0.9,
    eps: ArrayLike = 1e-6,
    weight_decay: Rate = 0.0,
    weight_decay_mask: Mask = None,
) -> Transformation:
    """Steps sized by the recent steps; see `scale_by_adadelta`. The paper's rate is 1.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        rho: The decay rate of both second moments.
        eps: Added under both roots.
        weight_decay: Adds `weight_decay * x` to the Euclidean gradient. It may be a schedule.
        weight_decay_mask: Which leaves that applies to, as `adamw`'s `mask`.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.adadelta(1.0, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.0032

    References:
        Zeiler, "ADADELTA: An Adaptive Learning Rate Method" (2012).
    """
    return chain(
        l2_regularization(weight_decay, manifolds, mask=weight_decay_mask),
        riemannian_gradient(manifolds),
        scale_by_adadelta(manifolds, rho=rho, eps=eps),
        descend(learning_rate),
    )


@with_real_numbers
def rmsprop(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    decay: ArrayLike = 0.9,
    eps: ArrayLike = 1e-8,
    initial_scale: ArrayLike = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    bias_correction: bool = False,
) -> Transformation:
    """Steps over the root of a moving average of squared norms; see `scale_by_rms`.

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        decay: The decay rate of the moments.
        eps: Added to the second moment or to its root.
        initial_scale: What the second moment starts at.
        eps_in_sqrt: Whether `eps` goes under the root. PyTorch's does not.
        centered: Whether to use the variance in place of the second moment.
        momentum: Momentum on the steps, after the learning rate.
        nesterov: Whether that momentum looks ahead.
        bias_correction: Whether to correct the moments as Adam does.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.rmsprop(0.1, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]), 4)
        0.3162

    References:
        Tieleman and Hinton (2012); centred, Graves (2013).
    """
    return chain(
        riemannian_gradient(manifolds),
        scale_by_rms(
            manifolds,
            decay=decay,
            eps=eps,
            initial_scale=initial_scale,
            eps_in_sqrt=eps_in_sqrt,
            centered=centered,
            bias_correction=bias_correction,
        ),
        descend(learning_rate),
        trace(0.0 if momentum is None else momentum, manifolds, nesterov=nesterov),
    )
