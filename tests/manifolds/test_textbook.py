"""Holds the geometries' methods to the textbook's formulas, where those keep their digits."""

import jax
import numpy as np

import rgeo
from benchmarks import textbook
from rgeo.manifolds._core.operations import GYROSPACE_OPERATIONS, OPERATIONS
from tests.cases import each
from tests.operations import arguments

MODELS = {
    "sphere": (rgeo.Sphere(), textbook.Sphere()),
    "ball": (rgeo.PoincareBall(0.7), textbook.Ball(0.7)),
    "stereographic": (rgeo.Stereographic(0.6), textbook.Ball(-0.6, spherical=True)),
    "lorentz": (rgeo.Lorentz(0.7), textbook.Lorentz(0.7)),
}


def lorentz_retraction(m, x, u):
    v = u + m.c * textbook.minkowski(x, u) * x
    return (1 + m.c * textbook.minkowski(v, v)) ** 0.5 * x + v


def sphere_retraction(m, x, u):
    y = x + u - textbook.dot(x, u) * x
    return y / textbook.norm(y)


@each("model", MODELS)
def test_operations_equal_the_textbooks(model, x64):
    ours, plain = model
    names = [name for name in OPERATIONS | GYROSPACE_OPERATIONS if hasattr(plain, name)]
    names = [name for name in names if name != "hyperplane_dist"]  # The textbook's takes two sets.
    assert {"exp", "log", "dist"} <= set(names)

    @jax.jit
    def pairs():
        found = {}
        for name in names:
            args = arguments(ours, (2, 4), name, "float64")
            if name == "exp_origin":
                args = [ours.log_origin(arguments(ours, (2, 4), "project", "float64")[0])]
            found[name] = getattr(ours, name)(*args), getattr(plain, name)(*args)
        return found

    for name, (found, expected) in pairs().items():
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12, err_msg=name)


@each(
    "case",
    {
        "sphere": (rgeo.Sphere(), sphere_retraction),
        "lorentz": (rgeo.Lorentz(0.7), lorentz_retraction),
    },
)
def test_a_retraction_and_its_derivative_equal_the_textbooks_for_any_array(case, x64):
    m, formula = case
    x, u = arguments(m, (4, 4), "gradient", "float64")
    change = m.project_tangent(x, u[::-1]), u[:, ::-1]
    u = u * np.array([[0], [0.1], [1], [30]])
    for found, expected in zip(
        jax.jit(lambda: jax.jvp(m.retract, (x, u), change))(),
        jax.jit(lambda: jax.jvp(lambda *args: formula(m, *args), (x, u), change))(),
        strict=True,
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
