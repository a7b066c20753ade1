import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.test_util import check_grads

import rgeo
from rgeo import nn
from tests.cases import each, normal
from tests.nn import papers

NODES, SIZE = 6, 4
EDGES = np.int32([[0, 1], [1, 0], [2, 1], [2, 1], [3, 4], [4, 4]])  # Node 5 is isolated.
SHARES, MASK = np.array([1, 2, 0.5, 1, 0, 3]), np.tri(NODES, dtype=bool)
Q, K, V, OUT = (
    tuple(normal(shape, seed, "float64") / 2 for shape in ((SIZE, SIZE), SIZE, SIZE))
    for seed in range(4)
)
ADJACENCY = papers.adjacency(NODES, EDGES, SHARES)


def like(x, tree):
    return jax.tree.map(lambda a: jnp.asarray(a, x.dtype), tree)


def flat_attention(s):
    heads = zip(*(np.split(s @ w[0] + w[1], 2, -1) for w in (Q, K, V)), strict=True)
    found = []
    for q, k, v in heads:
        scores = np.where(MASK, -np.sum((q[:, None] - k) ** 2, -1) / 2**0.5, -np.inf)
        found.append(scipy.special.softmax(scores, -1) @ v)
    return np.hstack(found) @ OUT[0] + OUT[1]


# Each layer, its paper's formula, and what it does to space coordinates as c goes to 0.
LAYERS = {
    "linear": (
        lambda m, x: nn.linear(m, x, *like(x, Q), activation=jax.nn.softplus),
        lambda c, x: papers.linear(c, x, *Q, lambda s: np.logaddexp(0, s)),
        lambda s: np.logaddexp(0, s @ Q[0] + Q[1]),
    ),
    "norm": (
        lambda m, x: nn.layer_norm(m, x, *like(x, (Q[1], K[1]))),
        lambda c, x: papers.layer_norm(c, x, Q[1], K[1]),
        lambda s: (s - s.mean(-1, keepdims=True)) / s.std(-1, keepdims=True) * Q[1] + K[1],
    ),
    "residual": (
        lambda m, x: nn.residual(m, x, x[::-1], weight=0.5),
        lambda c, x: papers.centroid(c, np.eye(NODES) + np.eye(NODES)[::-1] / 2, x),
        lambda s: (s + s[::-1] / 2) / 1.5,
    ),
    "attention": (
        lambda m, x: nn.attention(m, x, *like(x, (Q, K, V, OUT)), num_heads=2, mask=MASK),
        lambda c, x: papers.attention(c, x, Q, K, V, OUT, 2, MASK),
        flat_attention,
    ),
    "graph": (
        lambda m, x: nn.graph_conv(m, x, EDGES, *like(x, Q), weights=SHARES),
        lambda c, x: papers.centroid(c, ADJACENCY, papers.linear(c, x, *Q)),
        lambda s: ADJACENCY @ (s @ Q[0] + Q[1]) / ADJACENCY.sum(1, keepdims=True),
    ),
    "classifier": (
        lambda m, x: nn.classify(m, x, *like(x, Q[:2])),
        lambda c, x: papers.classify(c, x, *Q[:2]),
        lambda s: s @ Q[0] - Q[1] * np.linalg.norm(Q[0], axis=0),
    ),
    "features": (
        nn.to_features,
        lambda c, x: np.asarray(rgeo.Lorentz(c).log_origin(x))[:, 1:],
        lambda s: s,
    ),
}
SPATIAL = normal((NODES, SIZE), 9, "float64")


@each("layer", LAYERS)
def test_a_layer_is_its_papers_formula_and_flat_in_the_limit(layer, x64):
    ours, paper, flat = jax.jit(layer[0]), *layer[1:]
    for c in (0.01, 0.7, 5.0):
        x = papers.lift(c, SPATIAL)
        np.testing.assert_allclose(ours(rgeo.Lorentz(c), x), paper(c, x), rtol=1e-10, atol=1e-12)
    found = ours(rgeo.Lorentz(1e-16), papers.lift(1e-16, SPATIAL))
    np.testing.assert_allclose(found[:, -SIZE:], flat(SPATIAL), atol=2e-5)


@each("layer", LAYERS, ("graph", "classifier"))
def test_derivatives_are_right_at_the_origin_and_along_one_ray(layer, x64):
    def f(c, features):
        space = rgeo.Lorentz(c)
        return layer[0](space, nn.to_points(space, features))

    special = np.outer([0, 1, 1, 0, 4, -0.01], SPATIAL[0])
    # Normalisation passes no gradient back at the origin.
    for features in (2 * SPATIAL, special[special.any(1) | (layer is not LAYERS["norm"])]):
        check_grads(jax.jit(f), (0.7, features), 1, ["rev"], 1e-4, 1e-4, 1e-7)


def test_a_neighbour_at_the_origin_passes_its_gradient_on(x64):
    def f(s):
        space = rgeo.Lorentz()
        return nn.graph_conv(space, nn.to_points(space, s), np.array([[0, 1]]), np.eye(2))

    check_grads(jax.jit(f), (np.array([[0.0, 0], [1, 0.5]]),), 1, ["rev"], 1e-5, 1e-5, 1e-7)


def test_short_features_follow_the_exponential_map_and_all_come_back(x64):
    directions = SPATIAL / np.linalg.norm(SPATIAL, axis=1, keepdims=True)
    for c in (1e-12, 0.7, 100.0):
        space, short = rgeo.Lorentz(c), directions * np.geomspace(1e-3, 3, NODES)[:, None] / c**0.5
        np.testing.assert_allclose(nn.to_points(space, short), papers.exp_origin(c, short), 1e-12)
        long = directions * np.array([0, 1e-9, 0.2, 0.4, 40, 1e4])[:, None]
        np.testing.assert_allclose(nn.to_features(space, nn.to_points(space, long)), long, 1e-12)


def test_logits_are_the_geometrys_own_distances_to_hyperplanes(x64):
    space, (normals, offsets) = rgeo.Lorentz(0.7), Q[:2]
    x, length = papers.lift(0.7, SPATIAL), np.linalg.norm(normals, axis=0)
    feet = papers.lift(0.7, (normals * offsets / length).T)
    along = space.parallel_transport(space.origin(5), feet, np.pad(normals.T, ((0, 0), (1, 0))))
    expected = space.hyperplane_dist(x[:, None], feet, along) * length[None]
    np.testing.assert_allclose(nn.classify(space, x, normals, offsets), expected, atol=1e-10)


def test_a_classifier_can_start_at_zero():
    x = papers.lift(1, SPATIAL)
    logits, pull = jax.vjp(
        lambda z: nn.classify(rgeo.Lorentz(), x, z, jnp.zeros(1)), jnp.zeros((4, 1))
    )
    np.testing.assert_array_equal(logits, 0)
    np.testing.assert_allclose(pull(jnp.ones_like(logits))[0][:, 0], SPATIAL.sum(0), rtol=1e-5)


def test_a_table_is_scaled_to_the_curvature():
    table, ids = papers.lift(1, SPATIAL), np.array([[4, 0], [1, 1]])
    x = nn.embed(rgeo.Lorentz(0.25), ids, table)
    np.testing.assert_allclose(x, 2 * table[ids], rtol=1e-6)
    for bad in (6, -1):
        with pytest.raises(ValueError, match=f"LorentzEmbed.*id {bad}.*0 to 5"):
            nn.embed(rgeo.Lorentz(), [0, bad], table)
        assert np.isnan(jax.jit(nn.embed)(rgeo.Lorentz(), bad, table)).all()


@each("layer", LAYERS)
def test_float32_is_finite_and_on_the_manifold_at_every_length_and_curvature(layer):
    @jax.jit
    def run(c, features):
        def f(c, features):
            y = layer[0](rgeo.Lorentz(c), nn.to_points(rgeo.Lorentz(c), features))
            return jnp.sum(y[:, -SIZE:] * SPATIAL.astype("float32")), y

        (of_c, of_features), y = jax.grad(f, (0, 1), has_aux=True)(c, features)
        residual = rgeo.Lorentz(c).residual(y).max() if y.shape[1] > SIZE else 0.0
        return y, of_c, of_features, residual

    for c in np.float32([1e-4, 1, 1e2]):
        for length in (0, 1e-20, 1e-3, 1, 30, 1e4):
            y, of_c, of_features, residual = run(c, np.float32(length * SPATIAL / 2))
            assert all(np.isfinite(a).all() for a in (y, of_c, of_features)) and residual < 1e-6
            assert abs(of_features).max() > 0 or length < 1e-3


def test_far_points_keep_their_digits_in_a_centroid():
    space, far = rgeo.Lorentz(), np.float32(papers.lift(1, 3e3 * SPATIAL))
    beside = np.float32(papers.lift(1, 3e3 * SPATIAL + SPATIAL[::-1]))
    ends = [papers.lift(1, np.float64(x[:, 1:])) for x in (far, beside)]
    middle = papers.centroid(1, np.hstack([np.eye(NODES)] * 2), np.vstack(ends))
    np.testing.assert_allclose(nn.residual(space, far, beside), middle, rtol=1e-3)
    eye = (np.eye(SIZE, dtype="float32"),)
    alone = nn.graph_conv(space, far, np.zeros((0, 2), int), *eye)
    np.testing.assert_allclose(alone, far, rtol=1e-6)
    alike = nn.attention(space, far[[0, 0, 0]], eye, eye, eye, eye, num_heads=1)
    np.testing.assert_allclose(alike, far[[0, 0, 0]], rtol=1e-6)


def test_what_is_masked_has_no_say():
    space, weights = rgeo.Lorentz(), like(jnp.ones(1), (Q, K, V, OUT))
    x, mask = np.float32(papers.lift(1, SPATIAL)), np.outer(*[np.arange(NODES) < 4] * 2)

    @jax.jit
    def attend(x, mask=None):
        return nn.attention(space, x, *weights, num_heads=2, mask=mask)

    padded = x * mask[0, :, None]
    np.testing.assert_allclose(attend(padded, mask)[:4], attend(x[:4]), rtol=1e-5)
    np.testing.assert_allclose(attend(x, mask)[4:, 1:], [OUT[1]] * 2, rtol=1e-6)
    assert np.isfinite(jax.grad(lambda x: attend(x, mask).sum())(padded)).all()
    found = nn.graph_conv(space, x, [[0, 1], [-1, 99]], *weights[0], weights=[1, 0])
    np.testing.assert_allclose(found, nn.graph_conv(space, x, [[0, 1]], *weights[0]), rtol=1e-6)


@each("layer", LAYERS)
def test_what_is_no_point_is_loud_and_names_the_layer(layer):
    space, x = rgeo.Lorentz(), np.float32(papers.lift(1, SPATIAL))
    with pytest.raises(ValueError, match=r"nn\.\w+.* takes rgeo.Lorentz.*to_model"):
        layer[0](rgeo.PoincareBall(), x)
    for wrong in (x / 10, np.float32(papers.lift(0.1, SPATIAL))):
        with pytest.raises(ValueError, match=r"nn\.\w+.* not on its Lorentz space.*to_points"):
            layer[0](space, wrong)
        assert np.isnan(jax.jit(layer[0])(space, wrong)).any()


def test_wrong_sizes_and_edges_name_their_cure():
    space, x = rgeo.Lorentz(), np.float32(papers.lift(1, SPATIAL))
    with pytest.raises(ValueError, match=r"LorentzLinear.* 4 \+ 1 numbers.*\(6, 4\).*to_points"):
        nn.linear(space, SPATIAL, *Q)
    with pytest.raises(ValueError, match=r"LorentzGraphConv.*Transpose"):
        nn.graph_conv(space, x, EDGES.T, *Q)
    with pytest.raises(ValueError, match=r"LorentzGraphConv.*node 6"):
        nn.graph_conv(space, x, [[0, 6]], *Q)
    with pytest.raises(ValueError, match=r"least weight in LorentzGraphConv"):
        nn.graph_conv(space, x, [[0, 1]], *Q, weights=[-1])
    with pytest.raises(ValueError, match=r"LorentzAttention.*mask"):
        nn.attention(space, x, Q, K, V, OUT, num_heads=2, mask=np.ones((3, NODES)))
    convolve = jax.jit(lambda edges, weights: nn.graph_conv(space, x, edges, *Q, weights=weights))
    for edge, weight in (([0, 6], 1.0), ([-1, 0], 1.0), ([0, 1], -1.0)):
        assert np.isnan(convolve(np.array([edge]), np.array([weight]))).any()
