site_name: stable_baselines_lstm
theme: readthedocs
nav:
  - A first run: index.md
  - Tutorials:
      - tutorial-deploy.md
      - tutorial-self-play.md
      - tutorial-cloning.md
      - tutorial-robot.md
  - Learning:
      - algorithms.md
      - a2c.md
      - acer-and-acktr.md
      - gail.md
      - off-policy.md
      - logs-and-teachers.md
      - memory.md
      - features.md
      - simulators.md
      - extending.md
      - performance.md
  - Running:
      - command-line.md
      - experiments.md
      - environments.md
      - callbacks.md
      - logs.md
      - mpi.md
      - checkpoints.md
      - deployment.md
  - From Stable Baselines:
      - moving.md
      - patches.md
      - from-sb3.md
  - Reference:
      - api.md
      - glossary.md
      - file-formats.md
      - architecture.md
exclude_docs: hooks/
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks/derived_signatures.py]
            docstring_style: auto
            docstring_section_style: list
            docstring_options:
              per_style_options:
                google: {warnings: false}
                sphinx: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
