// RUN: tilewright-opt %s --lower-to=async --target=sm_90a | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilewright-opt %s --lower-to=async --target=sm_100a | FileCheck %s --check-prefixes=CHECK,BLACKWELL
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!acc = tensor<128x128xf32>

// Each product must finish before the next rescaling, but the loads still run ahead.
// CHECK:         "tw.new_ring"() {{.*}}stages = {{[2-9]|1[0-9]}}
// CHECK:         scf.for
// BLACKWELL:     "tw.load"{{.*}} : (!tw.tmem
// CHECK:         arith.mulf
// HOPPER:        "tw.wgmma"
// BLACKWELL:     "tw.store"{{.*}} : (!tw.tmem
// CHECK:         tw.role = "compute"
// CHECK:         scf.for
// CHECK:         "tw.acquire"
// CHECK-COUNT-2: "tw.tma_load"
// CHECK-NEXT:    "tw.commit"
// CHECK:         tw.role = "load"
// BLACKWELL:     "tw.mma"
// BLACKWELL:     tw.role = "mma"
func.func @rescaled_accumulator(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !acc
  %decay = arith.constant dense<0.5> : !acc
  %sum = scf.for %k = %c0 to %depth step %c128 iter_args(%acc = %zeros) -> !acc : i32 {
    %a = "tw.load"(%x, %c0, %k) : (!halves, i32, i32) -> !operand
    %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
    %scaled = arith.mulf %acc, %decay : !acc
    %next = "tw.dot"(%a, %b, %scaled) : (!operand, !operand, !acc) -> !acc
    scf.yield %next : !acc
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}
