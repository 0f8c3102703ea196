"""Matrix products with fused epilogues: dense, grouped, ragged and scaled.

Each public function has a module. They share `kernels` (the loop along K), `epilogues`, `operands` and `rules` (shapes
and gradients). `schedule` picks one of the `tilings` by the time that `model` estimates. It may import only public
names.
"""
