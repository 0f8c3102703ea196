// RUN: tilewright-opt %S/../schedule/Inputs/chain.mlir --target=sm_100a --choose-interleaving --lower-dots \
// RUN:   --reuse-columns | FileCheck %s

// CHECK:      scf.for
// CHECK:      scf.for
// CHECK:      %[[SCORES:.*]] = "tw.alloc"() : () -> !tw.tmem<tensor<128x128xf32>
// CHECK-NEXT: %[[WEIGHTS:.*]] = "tw.reinterpret"(%[[SCORES]]) {{.*}} -> !tw.tmem<tensor<128x128xf16>
// CHECK:      "tw.load"(%[[SCORES]],
// CHECK:      "tw.store"(%[[WEIGHTS]],
// CHECK:      "tw.mma"(%[[WEIGHTS]],
