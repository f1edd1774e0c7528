# What must work on every system: the install, a verified export, publishing, and each target's worker.
name: systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: python -m pip install ".[torch,test]"
      - run: onnxport doctor
      - name: Export a torch model, and then replace it by one with a data file
        run: |
          model=examples/digits/port.py:faithful
          onnxport torch export $model -o digits.onnx --input data:batch,1,8,8
          onnxport torch export $model -o digits.onnx --input data:batch,1,8,8 --external-data
          onnxport torch export $model -o digits.onnx --input data:batch,1,8,8 --external-data \
            --target onnxruntime@1.20 --target opencv@4.14 --target web
      - name: Export an MXNet model, which needs MXNet only to be verified
        run: onnxport mxnet export examples/digits -o mxnet.onnx --input data:batch,1,8,8 --no-verify
      - run: python -m pytest tests/targets tests/core/test_passes.py tests/core/test_verification.py
