name: slow

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  slow:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for the compilers that the tests install
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet
      # The tests that need Slurm, ROCm or the specimens skip themselves here.
      - name: Install C-Vise, Wine and MinGW
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y --no-install-recommends cvise g++-mingw-w64-x86-64 wine wine64
      - run: pip install nox && nox -s slow
