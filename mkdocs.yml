site_name: jaxdist
site_description: Distributional gradient boosting in JAX
site_dir: build/manual
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - Using it:
      - guide.md
      - jobs.md
      - data.md
      - families.md
      - outcomes.md
      - settings.md
      - constraints.md
      - evaluating.md
      - explaining.md
      - sklearn.md
      - switching.md
      - files.md
      - scale.md
  - Research:
      - method.md
      - own_family.md
      - comparing.md
      - gradients.md
      - findings.md
  - Reference:
      - benchmarks.md
      - api.md
      - architecture.md
