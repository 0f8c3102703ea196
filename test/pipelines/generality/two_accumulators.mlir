// RUN: tilewright-opt %s --lower-to=async --target=sm_90a | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilewright-opt %s --lower-to=async --target=sm_100a | FileCheck %s --check-prefixes=CHECK,BLACKWELL
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!acc = tensor<128x128xf32>

// Both products use one copy of their common operand, and stay in flight together.
// CHECK:             "tw.new_ring"() {{.*}}stages = {{[2-9]|1[0-9]}}
// HOPPER:            scf.for
// HOPPER-COUNT-2:    "tw.wgmma"
// HOPPER-NEXT:       "tw.wgmma_wait"() {pending = 2
// CHECK:             tw.role = "compute"
// CHECK:             scf.for
// CHECK:             "tw.acquire"
// CHECK-COUNT-3:     "tw.tma_load"
// CHECK-NEXT:        "tw.commit"
// CHECK:             tw.role = "load"
// BLACKWELL:         scf.for
// BLACKWELL-COUNT-2: "tw.mma"
// BLACKWELL:         tw.role = "mma"
func.func @two_accumulators(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !acc
  %sums:2 = scf.for %k = %c0 to %depth step %c128 iter_args(%gate = %zeros, %up = %zeros) -> (!acc, !acc) : i32 {
    %a = "tw.load"(%x, %c0, %k) : (!halves, i32, i32) -> !operand
    %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
    %c = "tw.load"(%x, %k, %c128) : (!halves, i32, i32) -> !operand
    %next_gate = "tw.dot"(%a, %b, %gate) : (!operand, !operand, !acc) -> !acc
    %next_up = "tw.dot"(%a, %c, %up) : (!operand, !operand, !acc) -> !acc
    scf.yield %next_gate, %next_up : !acc, !acc
  }
  %sum = arith.mulf %sums#0, %sums#1 : !acc
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}
