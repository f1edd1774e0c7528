site_name: onnxport
nav:
  - index.md
  - MXNet: [mxnet.md, mxnet-reference.md, mxnet-ops.md, import.md]
  - torch.md
  - verification.md
  - optimisation.md
  - gradients.md
  - thinc.md
  - batch.md
  - plugins.md
  - reference.md
  - architecture.md
  - limits.md
  - benchmarks.md
validation:
  anchors: warn
  omitted_files: warn
