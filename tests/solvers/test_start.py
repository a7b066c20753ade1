"""Starts and data as users of NumPy, SciPy and pandas pass them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.solvers import ProximalGradient, Solver, Terms
from tests.cases import each, on_a_mesh

T = np.linspace(0, 4, 20, dtype="f")
Y = 3 * np.exp(-1.3 * T) + 0.5


def decay(p, t=T, y=Y):
    a, b, c = jax.tree.leaves(p)
    return a * jnp.exp(-b * t) + c - y


def test_integers_in_a_list_of_numbers_are_fitted():
    for start in [2, 1.0, 0.0], [2, 1, 0]:
        np.testing.assert_allclose(rgeo.least_squares(decay, start).x, [3, 1.3, 0.5], rtol=1e-5)


@each("integer", {"Python": 2, "NumPy": np.int64(2), "traced": jnp.asarray(2)})
def test_another_integer_that_the_function_computes_with_is_refused(integer):
    start = {"a": integer, "b": 1.0, "c": 0.0}
    for solve, fun in (rgeo.least_squares, decay), (rgeo.minimize, lambda p: decay(p).sum()):
        with pytest.raises(ValueError, match=r"'a' of the start is an integer.*2\.0"):
            solve(fun, start)


def test_an_integer_that_is_a_size_or_is_unused_is_left_alone():
    start = {"x": np.ones(3, "f"), "size": 2, "unused": 7}
    found = rgeo.minimize(lambda p: jnp.sum(p["x"][: p["size"]] ** 2), start, gtol=1e-6).x
    assert (found["x"].tolist(), found["size"], found["unused"]) == ([0, 0, 1], 2, 7)


def aligned(size):
    """JAX shares the memory of such an array."""
    memory = np.zeros(size + 16, "f")
    return memory[-memory.ctypes.data % 64 // 4 :][:size]


def bowl(x):
    return jnp.sum((x - 9) ** 2)


# Each starts at 1 in every entry, if the array held 1 when it was passed.
REFILLED = {
    "start": lambda a: Solver(bowl, a, gtol=1e-3),
    "bounds": lambda a: Solver(bowl, 0 * a, gtol=1e-3, bounds=(a, 9)),
}


@each("make", REFILLED)
def test_an_array_may_be_refilled_once_it_has_been_passed(make):
    array = aligned(64)
    array[:] = 1
    solver = make(array)
    array[:] = 2
    assert (solver.result(solver.init()).x == 1).all()


@each("part", ["bounds", "l1", "terms"], ["bounds"])
def test_each_solve_of_a_loop_reads_its_own_data(part):
    array, start, found = aligned(16), np.zeros(16, "f"), []
    solve = {
        "bounds": lambda: rgeo.minimize(bowl, start, bounds=(0, array)).x,
        "l1": lambda: 18 - 2 * rgeo.minimize(bowl, start, {}, ProximalGradient(array)).x,
        "terms": lambda: (
            rgeo.least_squares([Terms(jnp.subtract, [("", np.arange(16))], (array,))], start).x
        ),
    }[part]
    for level in range(1, 9):
        array[:] = level
        found.append(solve())
    np.testing.assert_allclose(np.mean(found, 1), range(1, 9), rtol=1e-4)


def test_pandas_objects_serve_as_data_and_as_a_start():
    pandas = pytest.importorskip("pandas")
    frame, start = pandas.DataFrame({"t": T, "y": Y}), pandas.Series([2.0, 1.0, 0.0])
    for fun, args in [
        (decay, (frame.t, frame.y)),
        (lambda p, t, y: decay(p, t.to_numpy(), y.values), (frame.t, frame.y)),
        (lambda p, table: decay(p, *table.T), (frame,)),
        (lambda p, table: decay(p, table["t"], table.y), (frame,)),
    ]:
        fit = rgeo.least_squares(lambda p, *args, f=fun: f(list(p), *args), start, args=args)
        np.testing.assert_allclose(fit.x, [3, 1.3, 0.5], rtol=1e-5)
    with pytest.raises(TypeError, match="pass pandas objects in args"):
        rgeo.least_squares(lambda p: decay(list(p), frame.t), start)


START, ROWS = np.zeros(20, "f"), [("", np.arange(20))]
# Each ends at the data of its device.
ON_EACH_DEVICE = {
    "minimize": lambda y: rgeo.minimize(lambda x: jnp.sum((x - y) ** 2), START, gtol=1e-5),
    "tested": lambda y: rgeo.minimize(lambda x: jnp.sum((x - y) ** 2), START),
    "bounds": lambda y: rgeo.minimize(jnp.sum, START, bounds=(y, 99)),
    "inequality": lambda y: rgeo.minimize(jnp.sum, START, inequality=lambda x: y - x),
    "least_squares": lambda y: rgeo.least_squares(lambda x, y: x - y, START, args=(y,)),
    "terms": lambda y: rgeo.least_squares([Terms(jnp.subtract, ROWS, (y,))], START),
    "closed terms": lambda y: rgeo.least_squares(
        [Terms(lambda x, t: x - t - y[0], ROWS, (T,))], START
    ),
}


def on_two_devices(f, data, out_specs):
    mesh = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])
    return jax.jit(jax.shard_map(f, mesh=mesh, in_specs=jax.P("d"), out_specs=out_specs))(data)


@each("solve", ON_EACH_DEVICE, ["minimize", "terms"])
@on_a_mesh
def test_one_start_serves_each_devices_own_data(solve):
    data = np.r_[T + 1, T + 2]
    found = on_two_devices(lambda y: solve(y).x, data, jax.P("d"))
    np.testing.assert_allclose(found, data, rtol=1e-4)


@on_a_mesh
def test_a_cost_that_is_summed_over_the_devices_has_one_minimum():
    def solve(y):
        return rgeo.minimize(lambda x: jax.lax.psum(jnp.sum((x - y) ** 2), "d"), START, gtol=1e-4).x

    found = on_two_devices(solve, np.r_[T, T + 2], jax.P())
    np.testing.assert_allclose(found, T + 1, rtol=1e-4)
