"""The models of hyperbolic space, and the stereographic model of any constant curvature."""
