import concurrent.futures
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo._backend import compiling, programs
from rgeo._backend.compiling import compiled, trace
from tests.cases import each, normal, on_a_cpu

X = np.float32([0.6, 0.8])
TRACES = []


def derivatives(f, x):
    value, gradient = jax.value_and_grad(f)(x)
    return value, gradient, jax.grad(lambda x: jax.grad(f)(x).sum())(x)


@compiled
def algorithm(f, x):
    TRACES.append(None)
    return derivatives(f, x)


def run(f, x=X):
    return algorithm(trace(f, x, order=2), x)


def assert_right(f):
    np.testing.assert_allclose(
        np.hstack(run(f)), np.hstack(jax.jit(lambda: derivatives(f, X))()), rtol=1e-5, atol=1e-6
    )


def with_jvp(slope):
    f = jax.custom_jvp(lambda x: jnp.sin(x))
    f.defjvps(lambda change, _, x: slope(x) * change)
    return f


def with_vjp(slope):
    f = jax.custom_vjp(lambda x: jnp.sin(x))
    f.defvjp(lambda x: (f(x), x), lambda x, cotangent: (slope(x) * cotangent,))
    return f


def in_a_loop(f):
    return lambda x: jax.lax.scan(lambda y, _: (f(y), None), x, length=2)[0]


# Each makes a function from an array of data.
ORDINARY = {
    "plain": lambda a: lambda x: jnp.sum(jnp.where(a > 0, a, 0.1) * x**3),
    "a number": lambda a: lambda x: float(a[0]) * jnp.sum(x**3),
    "jitted": lambda a: jax.jit(lambda x: jnp.sum(jax.nn.relu(a * x) ** 3)),
    "relu": lambda a: lambda x: jnp.sum(jax.nn.relu(a * x) ** 3 + jax.nn.softplus(x)),
    "a new jvp": lambda a: lambda x: with_jvp(jnp.tanh)(a * x).sum(),
    "a new vjp": lambda a: lambda x: with_vjp(jnp.tanh)(a * x).sum(),
    "a loop": lambda a: lambda x: in_a_loop(lambda y: jax.nn.relu(a * y) * y)(x).sum(),
    "geometry": lambda a: lambda x: rgeo.PoincareBall(0.01).dist(x, a),
    "indices and keys": lambda a: (
        lambda x: (x[np.argsort(a)] ** 3 * jax.random.normal(jax.random.key(0), (2,))).sum()
    ),
}


@each("make", ORDINARY, ["a number", "jitted", "a new jvp", "a new vjp", "geometry"])
def test_a_new_function_of_new_data_compiles_nothing_and_is_not_kept_alive(make, caplog):
    first = normal(2)
    run(make(first))
    kept, second = weakref.ref(first), normal(2, 1)
    del first
    with jax.log_compiles():
        run(make(second))
    assert not [record for record in caplog.records if "Compiling" in record.message]
    assert_right(make(second))
    gc.collect()
    assert kept() is None


def test_the_same_function_sees_what_has_changed():
    settings, data = {"power": 2, "weight": 1.0}, normal(2)

    def f(x):
        return settings["weight"] * jnp.sum((data * x) ** settings["power"])

    for change in ({}, {"weight": 2.0}, {"weight": -2.0}, {"weight": 0.3}, {"power": 3}):
        settings.update(change)
        assert_right(f)
    data[:] = 5
    assert_right(f)


@each(
    "wrap",
    {"bare": lambda f: f, "in a loop": in_a_loop, "jitted": jax.jit, "remat": jax.checkpoint},
)
@each("custom", {"jvp": with_jvp, "vjp": with_vjp})
def test_functions_that_differ_only_in_a_rule_are_told_apart(custom, wrap):
    # The last two differ only in the second derivative.
    for slope in (jnp.cos, with_jvp(jnp.cos), with_jvp(jnp.exp)):
        assert_right(lambda x, slope=slope: wrap(custom(slope))(x).sum())


@each("custom", {"jvp": with_jvp, "vjp": with_vjp})
@pytest.mark.parametrize("size", [2, 1000])
def test_a_rule_sees_an_array_that_has_changed(custom, size):
    data = np.ones(size, "float32")
    f = custom(lambda x: x * jnp.mean(data))
    for value in (2, 3):
        data[:] = value
        np.testing.assert_allclose(run(lambda x: f(x).sum())[1], value * X, rtol=1e-6)


@each("wrap", {"bare": lambda f: f, "jitted": jax.jit})
def test_a_callback_is_neither_reused_nor_kept(wrap):
    evaluate = compiled(lambda f, x: f(x))

    def call(data):
        f = wrap(lambda x: jax.pure_callback(lambda x: data * np.asarray(x), x, x))
        np.testing.assert_array_equal(evaluate(trace(f, X, order=0), X), data * X)
        return weakref.ref(data)

    kept = [call(normal(2, seed)) for seed in range(2)]
    gc.collect()
    assert kept[0]() is None


def test_settings_of_jax_are_followed():
    data = np.array([1 + 1e-12, 0])

    def f(x):
        return jnp.dot(data, x.astype(float))

    assert run(f)[0].dtype == "float32"
    with jax.enable_x64(True):
        assert run(f)[0] == data[0] * float(X[0])
    for asked, expected in ((None, "HIGHEST"), ("bfloat16", "DEFAULT")):
        with jax.default_matmul_precision(asked):
            assert expected in str(jax.make_jaxpr(run, static_argnums=0)(f))


TRANSFORMATIONS = {
    "jit": jax.jit,
    "vmap": lambda g: lambda a: jax.vmap(g)(a[None])[0],
    "grad": jax.grad,
    "grad of grad": lambda g: jax.grad(lambda a: jax.grad(g)(a).sum()),
}


@each("transform", TRANSFORMATIONS)
def test_it_works_under_transformations_and_still_hits(transform):
    def through(run):
        return transform(lambda a: run(lambda x: jnp.sum(jnp.sin(a * x)), X)[2].sum())

    through(run)(normal(2))
    TRACES.clear()
    np.testing.assert_allclose(through(run)(X), through(derivatives)(X), rtol=1e-5)
    assert not TRACES


def test_an_outer_derivative_reaches_rules_beyond_the_algorithms_order():
    f = with_jvp(with_jvp(with_jvp(jnp.exp)))
    found = jax.grad(lambda a: run(lambda x: f(a + x).sum())[2][0])(0.5)
    np.testing.assert_allclose(found, np.exp(X[0] + 0.5), rtol=1e-6)


def test_the_least_recently_used_program_is_dropped():
    power = compiled(lambda f, x: TRACES.append(None) or f(x))

    def traces(n):
        TRACES.clear()
        jax.eval_shape(lambda: power(trace(lambda x: x**n, X, order=0), X))
        return len(TRACES)

    last = compiling.MOST_COMPILED + 2
    assert all(map(traces, range(2, last + 1)))
    assert (traces(last), traces(2)) == (0, 1)


def test_threads_get_their_own_answers():
    def one(i):
        data = normal(2, i)
        found = run(lambda x: jnp.sum(jax.nn.relu(x) ** (2 + i % 2) * data))[0]
        np.testing.assert_allclose(found, X ** (2 + i % 2) @ data, atol=1e-6)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(one, range(24)))


def test_settings_are_static_and_compiler_options_serve_only_a_bare_call():
    f = compiled(lambda x, n: x[:n], (1,), {"xla_cpu_enable_fast_min_max": False})
    assert f(X, 1).shape == jax.jit(lambda: f(X, 1))().shape == (1,)
    assert jax.vmap(lambda x: f(x, 2))(X[None]).shape == (1, 2)


@on_a_cpu
def test_an_option_that_jax_refuses_is_left_out(monkeypatch):
    known, given, jit = {"xla_backend_optimization_level": 1}, [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **options: given.append(options) or jit(f, **options))
    f = compiled(lambda x: x + 1, (), {"no_such_option": True} | known)
    np.testing.assert_array_equal(f(X), X + 1)
    assert given[-1] == {"compiler_options": known}


@pytest.mark.parametrize("part", ["_instruction", "_bind"])
def test_a_program_that_cannot_be_copied_is_compiled_anew(part, monkeypatch):
    def changed(*_):
        raise AttributeError("JAX has changed.")

    def f(x):
        return jnp.sum(jnp.sinh(0.3 * x))

    monkeypatch.setattr(programs, part, changed)
    assert not trace(f, X, order=2).is_reusable
    assert_right(f)


def test_the_work_counts_what_is_computed_and_not_what_is_held():
    def pairs(x):
        return jnp.sum(jnp.exp(x[:, None] - x[None]))

    def rounds(x):
        return jax.lax.fori_loop(0, 1000, lambda _, x: jnp.sin(x), x).sum()

    work = [trace(f, np.ones(100, "f"), order=2).work for f in (jnp.sum, pairs, rounds)]
    np.testing.assert_allclose(work, [100, 3e4, 1e5], rtol=0.1)
