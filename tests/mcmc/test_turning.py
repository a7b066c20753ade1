import jax
import jax.numpy as jnp
import numpy as np

from rgeo.mcmc._turning import Span, push


def turns(path):
    """The definition, on a whole stretch of velocities."""
    half = len(path) // 2
    stretches = (path, path[: half + 1], path[half - 1 :])
    return any(min(part[[0, -1]] @ part.sum(0)) <= 0 for part in stretches)


def test_the_stack_tests_each_part_of_the_tree_as_its_last_state_arrives():
    rng = np.random.default_rng(0)
    angles = np.cumsum(rng.normal(0.2, 0.5, (100, 16)), 1)
    paths = rng.uniform(0.2, 2, (100, 16, 1)) * np.stack([np.cos(angles), np.sin(angles)], -1)

    def walk(path):
        stack = Span(*jnp.zeros((3, 5, 2)))
        add = lambda stack, i: push(stack, i, Span(*[path[i]] * 3))  # noqa: E731
        return jax.lax.scan(add, stack, jnp.arange(16))[1]

    expected = [
        [any(turns(path[n - k : n]) for k in (2, 4, 8, 16) if n % k == 0) for n in range(1, 17)]
        for path in paths
    ]
    assert 0.05 < np.mean(expected) < 0.4
    np.testing.assert_array_equal(jax.jit(jax.vmap(walk))(paths), expected)
