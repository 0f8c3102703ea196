site_name: Tilewright
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site/hooks.py]
exclude_docs: /site/
not_in_nav: /source/
theme: {name: readthedocs, highlightjs: false}
validation: {anchors: warn, omitted_files: warn}
nav:
  - index.md
  - Writing a kernel: [tutorial.md, language.md, scheduling.md, from-triton.md, shared-memory.md, tensor-memory.md]
  - Running it: [runtime.md, launchers.md, pytorch.md, simulator.md, autotuning.md, shipping.md, command-line.md]
  - The library: [matmul.md, grouped.md, attention.md, quantization.md, transfers.md]
  - Facts: [performance.md, limits.md, reference.md]
  - The compiler:
      [architecture.md, dialect.md, passes.md, tilewright-opt.md, writing-a-pass.md, adding-an-op.md, linalg.md]
