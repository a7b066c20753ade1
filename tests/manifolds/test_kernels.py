"""Holds every tuned form to the formula that it stands for."""

import jax
import numpy as np

import rgeo
from rgeo.manifolds import _forms
from rgeo.manifolds._operations import OPERATIONS
from rgeo.manifolds._packed import Packed
from tests.cases import MANIFOLDS, OWN_STEPS, VARIANTS, each
from tests.operations import arguments, call

# The kernels of a whole step are held to their formulas in test_shortcuts.py.
FORMS = {key: f for key, f in _forms.FORMS.items() if key[0] not in ("accumulate", "follow")}


def geometry(case):
    """The manifold that holds the formulas."""
    return case.manifold._wrapped[0] if isinstance(case.manifold, rgeo.SPD) else case.manifold


def tuned(m):
    """The forms that `m` has. A form without a formula, or a product's, is tested by its user."""
    return {
        name: found
        for (name, cls), found in FORMS.items()
        if isinstance(m, cls) and found.stands_for and found.when(m) and cls is not Packed
    }


def overriding(m, names, called):
    """`m`, in a subclass whose versions of these methods note their calls and change nothing."""

    def spy(name):
        def method(self, *args):
            called.add(name)
            return getattr(type(m), name)(self, *args)

        return method

    cls = type("Spy", (type(m),), {name: spy(name) for name in names})
    copy = cls.__new__(cls)
    vars(copy).update(vars(m))
    return copy


CASES = {name: case for name, case in (MANIFOLDS | VARIANTS).items() if tuned(geometry(case))}
USUAL = OWN_STEPS | {"grassmann", "log-cholesky", "siegel-half"}


def test_every_form_is_reached():
    classes = {cls for (_, cls), found in FORMS.items() if found.stands_for} - {Packed}
    assert all(any(isinstance(geometry(case), cls) for case in CASES.values()) for cls in classes)


def test_every_form_is_reached_by_default():
    reached = {
        name: {id(f) for f in tuned(geometry(case)).values()} for name, case in CASES.items()
    }
    usual = set().union(*(reached[name] for name in USUAL if name in reached))
    assert [name for name in MANIFOLDS if reached.get(name, set()) - usual] == []


@each("case", CASES, USUAL)
def test_a_tuned_form_equals_its_formula_and_steps_aside_for_an_override(case):
    m, dtype, called = geometry(case), case.dtype("float32"), set()
    forms = tuned(m)
    methods = {method for found in forms.values() for method in found.stands_for}
    plain = overriding(m, methods & OPERATIONS.keys(), called)

    @jax.jit
    def pairs():
        found = {}
        for name in forms:
            args = arguments(m, case.shape, name, dtype)
            if name == "transport_along":  # A step that bounces is tested in test_simplex.py.
                args[1] = abs(args[1])
            found[name] = call(m, name, args), call(plain, name, args)
        return found

    for name, (fast, formula) in pairs().items():
        np.testing.assert_allclose(fast, formula, rtol=2e-5, atol=2e-6, err_msg=name)
        assert called & set(forms[name].stands_for), name


@each("name", ["sphere", "ball", "lorentz", "stiefel", "euclidean"], ("sphere", "stiefel"))
def test_a_form_notices_an_override_of_any_method_that_its_formula_calls(name):
    case = MANIFOLDS[name]
    for operation, found in tuned(case.manifold).items():
        others = OPERATIONS.keys() - {operation, *found.stands_for}
        args = arguments(case.manifold, case.shape, operation)
        reached = [set(), set()]
        for called, names in zip(reached, (others, OPERATIONS.keys() - {operation}), strict=True):
            m = overriding(case.manifold, names, called)
            jax.eval_shape(lambda m=m, o=operation, a=args: call(m, o, a))
        assert reached[1] - set(found.stands_for) <= reached[0], operation
