# pip install pre-commit && pre-commit install
# The hooks use the tools of the active environment, so they are the versions that `make lint` runs.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff check, entry: ruff check --fix, language: system, types: [python]}
      - {id: format, name: ruff format, entry: ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: mypy, language: system, files: ^src/, pass_filenames: false}
      - {id: imports, name: import-linter, entry: lint-imports, language: system, files: ^src/, pass_filenames: false}
