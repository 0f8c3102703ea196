"""How each `tw` op becomes `nvvm`, `llvm`, `vector` and `arith` ops."""
