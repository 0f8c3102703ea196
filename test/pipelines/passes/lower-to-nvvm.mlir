// RUN: split-file %s %t
// RUN: tilewright-opt %t/copy.mlir --lower-to-nvvm | FileCheck %t/copy.mlir --implicit-check-not='"tw.'
// RUN: tilewright-opt %t/exchange.mlir --lower-to-nvvm | FileCheck %t/exchange.mlir --implicit-check-not='"tw.'
// RUN: tilewright-opt %t/ring.mlir --lower-to-nvvm | FileCheck %t/ring.mlir --implicit-check-not='"tw.'
// RUN: tilewright-opt %t/wgmma.mlir --lower-to-nvvm | FileCheck %t/wgmma.mlir --implicit-check-not='"tw.'
// RUN: tilewright-opt %t/tmem.mlir --lower-to-nvvm --target=sm_100a | FileCheck %t/tmem.mlir --implicit-check-not='"tw.'
// RUN: tilewright-opt %t/name.mlir --lower-to-nvvm --verify-diagnostics

//--- copy.mlir
!runs = tensor<512xf32, "registers 4:0*1, lanes 32:0*4, warps 4:0*128">
// CHECK:      gpu.module {{.*}}chip = "sm_90a"{{.*}}tw.launch = "
// CHECK:      llvm.func @a_kernel_becomes_an_entry_with_a_launch_description
// CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 128, 1, 1>
func.func @a_kernel_becomes_an_entry_with_a_launch_description(
    %x: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  // CHECK: math.sqrt
  %tile = "tw.load"(%x, %c0) : (!tw.global<tensor<?xf32>>, i32) -> !runs
  %root = math.sqrt %tile : !runs
  "tw.store"(%x, %root, %c0) : (!tw.global<tensor<?xf32>>, !runs, i32) -> ()
  return
}

//--- exchange.mlir
!runs = tensor<512xi32, "registers 4:0*1, lanes 32:0*4, warps 4:0*128">
// CHECK: llvm.mlir.global external {{.*}}addr_space = 3{{.*}} : !llvm.array<0 x i8>
func.func @shared_buffers_lie_in_one_dynamic_arena() {
  %c0 = arith.constant 0 : i32
  // CHECK: llvm.store {{.*}} !llvm.ptr<3>
  // CHECK: nvvm.fence.proxy
  // CHECK: nvvm.barrier
  %buffer = "tw.alloc"() {offset = 0} : () -> !tw.shared<tensor<512xi32>, {}>
  %numbers = "tw.iota"() : () -> !runs
  "tw.store"(%buffer, %numbers, %c0) : (!tw.shared<tensor<512xi32>, {}>, !runs, i32) -> ()
  "tw.proxy_fence"() : () -> ()
  "tw.barrier"() : () -> ()
  return
}

//--- ring.mlir
!buffer = !tw.shared<tensor<256xf32>, {}>
// CHECK: llvm.func {{.*}}nvvm.grid_constant
func.func @a_ring_becomes_mbarriers_and_a_tensor_becomes_a_map(
    %x: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  // CHECK:     nvvm.mbarrier.init
  // CHECK-DAG: nvvm.mbarrier.try_wait
  // CHECK-DAG: expect_tx
  // CHECK-DAG: nvvm.cp.async.bulk.tensor.shared.cluster.global
  %ring = "tw.new_ring"() {stages = 2, offset = 2048} : () -> !tw.ring
  %copies = "tw.alloc"(%ring) {offset = 0, stride = 1024} : (!tw.ring) -> !buffer
  "tw.barrier"() : () -> ()
  %empty = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %buffer = "tw.stage"(%copies, %empty) : (!buffer, !tw.slot) -> !buffer
  "tw.tma_load"(%x, %buffer, %c0) : (!tw.global<tensor<?xf32>>, !buffer, i32) -> ()
  "tw.commit"(%ring, %empty) : (!tw.ring, !tw.slot) -> ()
  %full = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
  "tw.release"(%ring, %full) : (!tw.ring, !tw.slot) -> ()
  return
}

//--- wgmma.mlir
!acc = tensor<64x32xf32, "registers 2:1*1 2:0*8 4:1*8, lanes 4:1*2 8:0*1, warps 4:0*16">
func.func @a_wgmma_takes_one_instruction_for_each_16_of_k(%out: !tw.global<tensor<?x?xf32>>) {
  %c0 = arith.constant 0 : i32
  // CHECK:         nvvm.wgmma.fence.aligned
  // CHECK-COUNT-2: {{wgmma.mma_async.*m = 64, n = 32, k = 16|wgmma.mma_async.*m64n32k16}}
  // CHECK-NOT:     wgmma.mma_async
  // CHECK:         nvvm.wgmma.commit.group
  // CHECK:         wgmma.wait{{.}}group
  %a = "tw.alloc"() {offset = 0} : () -> !tw.shared<tensor<64x32xf16>, {swizzle = 64}>
  %b = "tw.alloc"() {offset = 4096} : () -> !tw.shared<tensor<32x32xf16>, {swizzle = 64}>
  %zeros = arith.constant dense<0.0> : !acc
  %running = "tw.wgmma"(%a, %b, %zeros)
      : (!tw.shared<tensor<64x32xf16>, {swizzle = 64}>, !tw.shared<tensor<32x32xf16>, {swizzle = 64}>, !acc) -> !acc
  %product = "tw.wgmma_wait"(%running) {pending = 0} : (!acc) -> !acc
  "tw.store"(%out, %product, %c0, %c0) : (!tw.global<tensor<?x?xf32>>, !acc, i32, i32) -> ()
  return
}

//--- tmem.mlir
!cells = tensor<128x8xf32, "registers 8:1*1, lanes 32:0*1, warps 4:0*32">
func.func @a_region_is_allocated_fenced_written_and_freed() {
  %c0 = arith.constant 0 : i32
  // CHECK:      nvvm.tcgen05.alloc
  // CHECK:      nvvm.tcgen05.relinquish_alloc_permit
  // CHECK-NOT:  nvvm.tcgen05.fence
  // CHECK:      nvvm.barrier
  // CHECK-NOT:  nvvm.tcgen05.fence
  // CHECK:      nvvm.tcgen05.st {{.*}}shape_32x32b{{.*}} : vector<8xi32>
  // CHECK:      nvvm.tcgen05.wait <store>
  // CHECK-NEXT: nvvm.tcgen05.fence <before>
  // CHECK-NEXT: nvvm.barrier
  // CHECK-NOT:  nvvm.tcgen05.fence
  // CHECK:      nvvm.tcgen05.dealloc
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  %buffer = "tw.carve"(%region) : (!tw.region) -> !tw.tmem<tensor<128x8xf32>, {}>
  %ones = arith.constant dense<1.0> : !cells
  "tw.store"(%buffer, %ones, %c0, %c0) : (!tw.tmem<tensor<128x8xf32>, {}>, !cells, i32, i32) -> ()
  "tw.tmem_wait"() {stores} : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

//--- name.mlir
// expected-error @below {{cannot be a PTX name}}
func.func @"two words"() {
  return
}
