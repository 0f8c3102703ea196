// RUN: tilewright-opt %S/Inputs/chain.mlir --target=sm_100a --choose-interleaving --choose-schedule | FileCheck %s
// CHECK: tw.tiles = 2 : i64, tw.warps = 4

// RUN: tilewright-opt %S/Inputs/chain.mlir --target=sm_90a --choose-interleaving | FileCheck %s --check-prefix=HOPPER
// HOPPER-NOT: tw.tiles

// RUN: sed 's/(%k, %c0, %n)/(%k, %m, %n)/' %S/Inputs/chain.mlir | tilewright-opt --target=sm_100a --choose-interleaving \
// RUN:   | FileCheck %s --check-prefix=OUT-OF-STEP --implicit-check-not=tw.tiles
// OUT-OF-STEP: neighbouring tiles do not load the same right operands in step
