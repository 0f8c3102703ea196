// RUN: tilewright-opt %s --lower-to=async --target=sm_90a | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilewright-opt %s --lower-to=async --target=sm_100a | FileCheck %s --check-prefixes=CHECK,BLACKWELL
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!acc = tensor<128x128xf32>

// The operand from outside the loop comes by TMA too, and is multiplied where it lands.
// CHECK:      "tw.new_ring"() {{.*}}stages = {{[2-9]|1[0-9]}}
// HOPPER:     scf.for
// HOPPER:     "tw.wgmma"{{.*}} : (!tw.shared
// CHECK:      tw.role = "compute"
// CHECK-NOT:  scf.for
// CHECK:      "tw.tma_load"
// CHECK:      scf.for
// CHECK:      "tw.acquire"
// CHECK:      "tw.tma_load"
// CHECK-NEXT: "tw.commit"
// CHECK:      tw.role = "load"
// BLACKWELL:  scf.for
// BLACKWELL:  "tw.mma"{{.*}} : (!tw.shared
// BLACKWELL:  tw.role = "mma"
func.func @operand_loaded_once(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !acc
  %a = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> !operand
  %sum = scf.for %k = %c0 to %depth step %c128 iter_args(%acc = %zeros) -> !acc : i32 {
    %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
    %next = "tw.dot"(%a, %b, %acc) : (!operand, !operand, !acc) -> !acc
    scf.yield %next : !acc
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}
