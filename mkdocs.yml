site_name: rgeo
site_description: Riemannian optimisation for JAX, in the optax style.
site_dir: out/site
strict: true
exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Using it:
      - step.md
      - choosing.md
      - manifolds.md
      - optimizers.md
      - constrained.md
      - frameworks.md
      - sparse.md
      - solvers.md
      - fitting.md
      - nonsmooth.md
      - samplers.md
      - geometry.md
      - networks.md
      - hierarchy.md
      - own-manifold.md
  - Coming from elsewhere:
      - geoopt.md
      - pymanopt.md
  - Reference:
      - precision.md
      - performance.md
      - accelerators.md
      - api.md
      - contributing.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [docs/mathml.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options: {warn_missing_types: false}
