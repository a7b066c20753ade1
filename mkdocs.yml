site_name: rgeo
site_description: Riemannian optimisation for JAX, in the optax style.
site_dir: out/site
strict: true
exclude_docs: "*.py"

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start:
      - index.md
      - choosing.md
      - examples.md
  - Embed:
      - embedding.md
      - sparse.md
      - geometry.md
  - Constrain a network:
      - frameworks.md
      - optimizers.md
      - constrained.md
      - networks.md
  - Solve:
      - solvers.md
      - fitting.md
  - Sample:
      - samplers.md
  - Help:
      - troubleshooting.md
  - Concepts:
      - concepts.md
      - step.md
      - own-manifold.md
  - Reference:
      - manifolds.md
      - api.md
      - precision.md
      - performance.md
      - accelerators.md
      - geoopt.md
      - pymanopt.md
      - contributing.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - docs.mathml:MathML
  - pymdownx.superfences
  - toc: {permalink: true}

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
