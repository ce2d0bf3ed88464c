site_name: bertune
site_dir: output/site
theme: readthedocs
strict: true
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_if_no_docstring: false
            merge_init_into_class: true
            heading_level: 3
nav:
  - index.md
  - Starting:
      - install.md
      - tutorial.md
      - samples.md
      - troubleshooting.md
  - Training:
      - own-files.md
      - tasks.md
      - tables.md
      - features.md
      - models.md
      - training.md
      - recipe.md
      - few-labels.md
      - python.md
      - outputs.md
      - reports.md
      - serving.md
      - exports.md
  - More tasks:
      - questions.md
      - ranking.md
      - embeddings.md
      - language-models.md
      - multitask.md
  - Larger jobs:
      - large-corpora.md
      - devices.md
      - tpu.md
  - Moving over:
      - from-bert.md
      - tf1.md
      - processors.md
      - estimator.md
  - Reference:
      - job.md
      - code.md
      - flags.md
      - api.md
      - results.md
      - speed.md
