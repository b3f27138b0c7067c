# Publishes to PyPI, which must trust this workflow in the environment `pypi`.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.8
            3.11
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheel
      - name: The tag is the version
        run: test -f "dist/mmvoxel-${GITHUB_REF_NAME#v}.tar.gz"
      - run: make test-wheel
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
