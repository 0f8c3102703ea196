// RUN: tilewright-opt %s --pipeline-loads --assign-roles --prefetch-before-waits | FileCheck %s
!floats = !tw.global<tensor<?xf32>>
!part = tensor<256xf32>

// CHECK-LABEL: @only_weights_are_asked_for_before_the_grid_wait
// CHECK-SAME:  (%[[W:[a-z0-9]*]]:
func.func @only_weights_are_asked_for_before_the_grid_wait(
    %w: !floats {tw.dense = 0, tw.aligned}, %x: !floats {tw.dense = 0, tw.aligned}, %out: !floats, %size: i32) {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %ones = arith.constant dense<1.0> : !part
  "tw.store"(%x, %ones, %c0) : (!floats, !part, i32) -> ()
  "tw.grid_arrive"() : () -> ()
  // CHECK:      tw.role = "compute"
  // CHECK:      %[[STOP:.*]] = arith.minsi
  // CHECK:      scf.for {{.*}} to %[[STOP]]
  // CHECK-NEXT: "tw.tma_prefetch"(%[[W]], {{.*}} -> ()
  // CHECK-NEXT: }
  // CHECK-NEXT: "tw.grid_wait"
  "tw.grid_wait"() {phase = 1} : () -> ()
  %sum = scf.for %k = %c0 to %size step %c256 iter_args(%acc = %ones) -> !part : i32 {
    %weights = "tw.load"(%w, %k) : (!floats, i32) -> !part
    %inputs = "tw.load"(%x, %k) : (!floats, i32) -> !part
    %next = math.fma %weights, %inputs, %acc : !part
    scf.yield %next : !part
  }
  "tw.store"(%out, %sum, %c0) : (!floats, !part, i32) -> ()
  return
}
