// RUN: tilewright-opt %S/Inputs/chain.mlir --target=sm_100a --choose-interleaving --lower-dots --assign-layouts \
// RUN:   --pipeline-loads --reuse-columns --detach-mmas --assign-roles --interleave-tiles | FileCheck %s

// CHECK: "tw.tile_count"{{.*}} array<i64: 256>
// CHECK: tw.role = "compute", tw.warps = array<i64: 0, 4>
// CHECK: tw.role = "compute_odd", tw.warps = array<i64: 4, 4>

// Each tile has its own queries. Keys and values come once for both.
// CHECK-COUNT-2: "tw.tma_load"
// CHECK:         scf.for
// CHECK-COUNT-2: "tw.tma_load"
// CHECK-NOT:     "tw.tma_load"
// CHECK:         tw.role = "load"

// In the steady state, the second tile's weights are those of the step before.
// CHECK:      scf.for
// CHECK:      scf.for {{.*}} iter_args({{.*}}!tw.slot)
// CHECK:      "tw.wait"
// CHECK:      "tw.wait"(%[[EVEN:[a-z_0-9]*]])
// CHECK:      "tw.mma"({{.*}}, %false)
// CHECK:      "tw.wait"(%[[ODD:[a-z_0-9]*]])
// CHECK:      "tw.mma"{{.*}} : (!tw.tmem
// CHECK:      "tw.wait"(%[[ODD]])
// CHECK:      "tw.mma"({{.*}}, %false)
// CHECK:      "tw.wait"(%[[EVEN]])
// CHECK:      "tw.mma"{{.*}} : (!tw.tmem
// CHECK:      scf.yield
// CHECK:      tw.role = "mma"
