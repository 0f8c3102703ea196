// RUN: tilewright-opt %s --lower-to=async --target=sm_90a | FileCheck %s
// RUN: tilewright-opt %s --lower-to=async --target=sm_100a | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!acc = tensor<128x128xf32>

// Another warp loads ahead even where no tensor core is involved.
// CHECK:      "tw.new_ring"() {{.*}}stages = {{[2-9]|1[0-9]}}
// CHECK:      scf.for
// CHECK:      "tw.wait"
// CHECK:      "tw.load"{{.*}} : (!tw.shared
// CHECK:      "tw.release"
// CHECK:      arith.addf
// CHECK:      tw.role = "compute"
// CHECK:      scf.for
// CHECK:      "tw.acquire"
// CHECK:      "tw.tma_load"
// CHECK-NEXT: "tw.commit"
// CHECK:      tw.role = "load"
func.func @no_dot(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !acc
  %sum = scf.for %k = %c0 to %depth step %c128 iter_args(%acc = %zeros) -> !acc : i32 {
    %a = "tw.load"(%x, %c0, %k) : (!halves, i32, i32) -> !operand
    %wide = arith.extf %a : !operand to !acc
    %next = arith.addf %acc, %wide : !acc
    scf.yield %next : !acc
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}
