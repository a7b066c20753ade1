"""Draws step.svg, beside this file, from one real step of SGD on a circle."""

from pathlib import Path

import jax.numpy as jnp
from jax import Array

import rgeo

CENTRE, RADIUS = (300, 408), 280  # Of the unit circle, in pixels.
GREY, BLUE, ORANGE, GREEN = "#666", "#1f77b4", "#d9660a", "#22863a"


def pixels(point: Array) -> tuple[int, int]:
    return round(CENTRE[0] + RADIUS * float(point[0])), round(CENTRE[1] - RADIUS * float(point[1]))


def line(start: Array, end: Array, style: str) -> str:
    return '<path d="M{} {}L{} {}" {}/>'.format(*pixels(start), *pixels(end), style)


def arrow(start: Array, end: Array, colour: str) -> str:
    return line(start, end, f'stroke="{colour}" stroke-width="2.5" marker-end="url(#tip)"')


def dot(point: Array) -> str:
    return '<circle cx="{}" cy="{}" r="5"/>'.format(*pixels(point))


def label(text: str, point: Array, right: int, down: int, colour: str = "black") -> str:
    x, y = pixels(point)
    return f'<text x="{x + right}" y="{y + down}" fill="{colour}">{text}</text>'


def main() -> None:
    circle, x, egrad = rgeo.Sphere(), jnp.array([0.0, 1.0]), jnp.array([-0.46, 0.31])
    tx = rgeo.sgd(1.5, circle)
    gradient, u = circle.gradient(x, egrad), tx.update(egrad, tx.init(x), x)[0]
    y, side = rgeo.apply_updates(x, u, circle), jnp.array([1.0, 0.0])
    dashes = 'stroke="#999" stroke-dasharray="4 4"'
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 300" width="640" '
        'font-family="sans-serif" font-size="15">',
        '<marker id="tip" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="6" markerHeight="6" '
        'orient="auto"><path d="M0 0L10 5L0 10z" fill="context-stroke"/></marker>',
        '<rect width="640" height="300" fill="white"/>',
        f'<circle cx="{CENTRE[0]}" cy="{CENTRE[1]}" r="{RADIUS}" fill="none" stroke="black" '
        'stroke-width="2"/>',
        line(x - side, x + side, dashes),
        line(x + egrad, x + gradient, dashes),
        arrow(x, x + egrad, GREY),
        arrow(x, x + gradient, BLUE),
        arrow(x, x + u, ORANGE),
        arrow(x + u, y, GREEN),
        dot(x),
        dot(y),
        label("x", x, -5, 24),
        label("jax.grad", x + egrad, 10, -8, GREY),
        label("1. Riemannian gradient", x + gradient, -165, -10, BLUE),
        label("2. update", x + u / 2, -40, -12, ORANGE),
        label("3. retraction", y, 30, -14, GREEN),
        label("next point", y, -72, 26),
        label("tangent space", x + side, -65, -10, GREY),
        label("manifold", x - side, 52, 152),
        "</svg>",
    ]
    Path(__file__).with_name("step.svg").write_text("\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
