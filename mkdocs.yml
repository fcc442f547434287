site_name: sbcray
site_description: Simulation-based calibration in seconds
strict: true
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
nav:
  - index.md
  - screen.md
  - workflow.md
  - verdict.md
  - results.md
  - backends.md
  - generators.md
  - other-inference.md
  - bayes-factors.md
  - recipes.md
  - hierarchies.md
  - comparing.md
  - command-line.md
  - stan-programs.md
  - clusters.md
  - troubleshooting.md
  - statistics.md
  - store.md
  - figures.md
  - migrating.md
  - api.md
  - contributing.md
