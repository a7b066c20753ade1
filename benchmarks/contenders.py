"""One optimiser step on a given gradient, in each library, on the device that JAX finds."""

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import geoopt
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

import rgeo
from benchmarks.timing import Contender, compiled

MOMENTUM = 0.9
# The peers drift in float32, so their results get more room than `rgeo.check` would give.
PEER_TOLERANCE = 1e-3


class Case(NamedTuple):
    shape: tuple[int, ...]
    manifold: rgeo.Manifold
    geoopt: Callable[[], Any]
    hyperbolix: str | None = None

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """A start and a gradient."""
        x = np.asarray(self.manifold.random(jax.random.key(0), self.shape, jnp.float32))
        return x, np.random.default_rng(0).standard_normal(self.shape, np.float32)


def ours(manifold: rgeo.Manifold, tx: optax.GradientTransformation, x: Any, grad: Any) -> Contender:
    def apply(x: jax.Array, updates: jax.Array) -> jax.Array:
        return rgeo.apply_updates(x, updates, manifold)

    return jitted(tx, apply, lambda x: rgeo.check(x, manifold), x, grad)


def additive(
    tx: optax.GradientTransformation,
    manifold: rgeo.Manifold,
    x: Any,
    grad: Any,
    tolerance: float = PEER_TOLERANCE,
) -> Contender:
    return jitted(
        tx, optax.apply_updates, lambda x: rgeo.check(x, manifold, tolerance=tolerance), x, grad
    )


def jitted(
    tx: optax.GradientTransformation,
    apply: Callable[[Any, Any], Any],
    check: Callable[[Any], None],
    x: Any,
    grad: Any,
) -> Contender:
    def step(params: Any, state: Any, grad: Any) -> tuple[Any, Any]:
        updates, state = tx.update(grad, state, params)
        return apply(params, updates), state

    x, given = jax.tree.map(jnp.array, (x, grad))
    carry = [x, tx.init(x)]
    program, seconds = compiled(jax.jit(step, donate_argnums=(0, 1)), *carry, given)

    def run() -> None:
        carry[:] = jax.block_until_ready(program(*carry, given))

    temporaries = program.memory_analysis().temp_size_in_bytes
    return Contender(run, lambda: check(carry[0]), seconds, temporaries)


def of_geoopt(
    case: Case, optimizer: str, rate: float, x: np.ndarray, grad: np.ndarray, form: str
) -> Contender | None:
    """`form` is "eager", or what to compile. `None` if that fails, or changes the iterates."""
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"

    def start() -> tuple[Any, Callable[[], object]]:
        point = geoopt.ManifoldParameter(
            torch.tensor(x, device=device), manifold=case.geoopt().to(device)
        )
        point.grad = torch.tensor(grad, device=device)
        if optimizer != "momentum":
            return point, geoopt.optim.RiemannianAdam([point], lr=rate).step
        return point, geoopt.optim.RiemannianSGD([point], lr=rate, momentum=MOMENTUM).step

    def read(point: Any) -> np.ndarray:
        return point.detach().cpu().numpy()

    point, step = start()
    if form != "eager":
        torch.compiler.reset()
        twin, eager_step = start()
        step(), eager_step()  # The first step makes the state, which would be compiled apart.
        if form == "whole step":
            step = torch.compile(step)
        else:
            for name in ("egrad2rgrad", "retr_transp", "component_inner"):
                setattr(point.manifold, name, torch.compile(getattr(point.manifold, name)))
        try:
            for _ in range(12):  # Past any recompiling for a new step number.
                step(), eager_step()
        except RuntimeError as error:
            print(f"left out geoopt's compiled {form} on {case.manifold}: {str(error)[:80]}")
            return None
        apart = np.linalg.norm(read(point) - read(twin)) / np.linalg.norm(read(twin) - x)
        if not apart < 0.01:
            print(f"left out geoopt's compiled {form} on {case.manifold}: {apart:.0%} off eager")
            return None

    def run() -> None:
        step()
        if device == "cuda":
            torch.cuda.synchronize()

    return Contender(run, lambda: rgeo.check(read(point), case.manifold, tolerance=PEER_TOLERANCE))


def of_hyperbolix(
    case: Case, optimizer: str, rate: float, x: np.ndarray, grad: np.ndarray, use_expmap: bool
) -> Contender | None:
    """`None` where it lacks the manifold, or is not installed: it needs Python 3.12."""
    if case.hyperbolix is None or importlib.util.find_spec("hyperbolix") is None:
        return None
    from hyperbolix import manifolds, optim

    tx = (
        optim.riemannian_adam(rate, use_expmap=use_expmap)
        if optimizer != "momentum"
        else optim.riemannian_sgd(rate, MOMENTUM, use_expmap)
    )
    manifold = getattr(manifolds, case.hyperbolix)()

    def init(x: jax.Array) -> Any:  # It learns the manifold here.
        return tx.init(optim.ManifoldParam(x, manifold=manifold, curvature=1.0))

    return additive(optax.GradientTransformation(init, tx.update), case.manifold, x, grad)
