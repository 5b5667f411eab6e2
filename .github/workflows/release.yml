# A tag such as v0.1.0 builds and tests the wheels, and publishes them. Run by hand, it stops before publishing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
      - name: Test the installs
        run: |
          # The tests hide the checkout in a mount namespace, which Ubuntu allows only to root by default.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          .env/python/bin/pytest -q tests/frontends/test_install.py

  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -F "project(pintpot VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
      # One after another, because all but the module comes from the compiler's cache after the first.
      - name: Build and try a wheel for each Python
        env:
          PINTPOT_CUDA: fetch
        run: |
          for version in 3.10 3.11 3.12 3.13 3.14; do
            make wheel WHEEL_PYTHON="$version"
            .env/bootstrap/bin/uv run --isolated --no-project --python "$version" \
              --with dist/*-"cp${version/./}"-*.whl sh -c 'pintpot --version && python -c "import pintpot"'
          done
          .env/bootstrap/bin/uv build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/pintpot-*

  publish:
    if: github.event_name == 'push'
    needs: [test, build]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: pypa/gh-action-pypi-publish@release/v1
