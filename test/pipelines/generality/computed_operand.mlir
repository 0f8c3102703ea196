// RUN: tilewright-opt %s --lower-to=async --target=sm_90a | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilewright-opt %s --lower-to=async --target=sm_100a | FileCheck %s --check-prefixes=CHECK,BLACKWELL
// RUN: tilewright-opt %s --lower-to=placed --target=sm_90a | FileCheck %s --check-prefix=PLACED
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!acc = tensor<128x128xf32>

// Both operands are loaded ahead. The computed one stays in registers on Hopper, and goes to TMem on Blackwell.
// CHECK:          "tw.new_ring"() {{.*}}stages = {{[2-9]|1[0-9]}}
// CHECK:          scf.for
// CHECK:          "tw.load"{{.*}} : (!tw.shared
// CHECK:          arith.mulf
// HOPPER:         "tw.wgmma"{{.*}} : (tensor
// BLACKWELL:      "tw.store"{{.*}} : (!tw.tmem
// CHECK:          tw.role = "compute"
// HOPPER:         scf.for
// HOPPER:         "tw.acquire"
// HOPPER-COUNT-2: "tw.tma_load"
// HOPPER-NEXT:    "tw.commit"
// HOPPER:         tw.role = "load"
// BLACKWELL:      "tw.tma_load"
// BLACKWELL:      "tw.mma"{{.*}} : (!tw.tmem
// BLACKWELL:      tw.role = "mma"

// The fence that the slot's release needs is hidden behind the running product.
// PLACED:      "tw.wgmma"
// PLACED-NEXT: "tw.proxy_fence"
// PLACED-NEXT: "tw.wgmma_wait"
// PLACED-NEXT: "tw.release"
func.func @computed_operand(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !acc
  %sum = scf.for %k = %c0 to %depth step %c128 iter_args(%acc = %zeros) -> !acc : i32 {
    %a = "tw.load"(%x, %c0, %k) : (!halves, i32, i32) -> !operand
    %squared = arith.mulf %a, %a : !operand
    %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
    %next = "tw.dot"(%squared, %b, %acc) : (!operand, !operand, !acc) -> !acc
    scf.yield %next : !acc
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}
