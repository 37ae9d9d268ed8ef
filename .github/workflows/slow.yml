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
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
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
