site_name: tabgrove
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            # An estimator's docstring gathers its bases' settings when the class is made.
            force_inspection: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Guides:
      - databases.md
      - rare-events.md
      - credit.md
      - pricing.md
      - forecasting.md
  - Using it:
      - estimators.md
      - validation.md
      - training.md
      - tables.md
      - related.md
      - command-line.md
      - judging.md
      - explaining.md
      - tuning.md
      - deployment.md
      - export.md
      - privacy.md
      - large-data.md
      - limits.md
  - Methods:
      - auto.md
      - node.md
      - deep-forest.md
      - tabnet.md
      - tab-pet.md
      - mlp.md
      - boosted-trees.md
      - linear.md
      - from-pytorch-tabnet.md
  - Look-up:
      - reference.md
      - benchmarks.md
      - papers.md
      - model-file.md
      - architecture.md
