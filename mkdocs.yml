site_name: rgeo
site_description: Riemannian optimisation for JAX, in the optax style.
site_dir: out/site
strict: true
exclude_docs: "*.py"

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Train a network:
      - frameworks.md
      - optimizers.md
      - networks.md
  - Embed:
      - embedding.md
      - points.md
  - Solve and fit:
      - solvers.md
      - fitting.md
  - Sample:
      - samplers.md
  - Extend:
      - own-manifold.md
      - contributing.md
  - Look up:
      - troubleshooting.md
      - concepts.md
      - manifolds.md
      - precision.md
      - performance.md
      - migrating.md
      - api.md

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
