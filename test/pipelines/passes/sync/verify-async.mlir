// RUN: tilewright-opt %s --target=sm_100a --verify-async --split-input-file --verify-diagnostics | FileCheck %s
!cells = tensor<128x4xf32, "registers 4:1*1, lanes 32:0*1, warps 4:0*32">
!buffer = !tw.tmem<tensor<128x4xf32>, {}>
// CHECK-LABEL: @a_sound_kernel_passes
func.func @a_sound_kernel_passes() {
  %c0 = arith.constant 0 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  %buffer = "tw.carve"(%region) : (!tw.region) -> !buffer
  %ones = arith.constant dense<1.0> : !cells
  "tw.store"(%buffer, %ones, %c0, %c0) : (!buffer, !cells, i32, i32) -> ()
  "tw.tmem_wait"() {stores} : () -> ()
  %read = "tw.load"(%buffer, %c0, %c0) : (!buffer, i32, i32) -> !cells
  "tw.tmem_wait"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

// -----
func.func @leak() {
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  // expected-error @below {{this region is never freed}}
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  return
}

// -----
func.func @leak_on_one_path(%n: i32) {
  %c0 = arith.constant 0 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  %positive = arith.cmpi sgt, %n, %c0 : i32
  // expected-note @below {{in this branch}}
  scf.if %positive {
    // expected-error @below {{this region is freed on some paths only}}
    "tw.region_free"(%region) : (!tw.region) -> ()
  }
  return
}

// -----
func.func @free_in_a_loop(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  // expected-note @below {{in this loop}}
  scf.for %i = %c0 to %n step %c1 : i32 {
    // expected-error @below {{may leak or be freed twice}}
    "tw.region_free"(%region) : (!tw.region) -> ()
  }
  return
}

// -----
func.func @double_free() {
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  // expected-note @below {{it is first freed here}}
  "tw.region_free"(%region) : (!tw.region) -> ()
  // expected-error @below {{this region is freed twice}}
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

// -----
!cells = tensor<128x4xf32, "registers 4:1*1, lanes 32:0*1, warps 4:0*32">
!buffer = !tw.tmem<tensor<128x4xf32>, {}>
func.func @use_after_free() {
  %c0 = arith.constant 0 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  %buffer = "tw.carve"(%region) : (!tw.region) -> !buffer
  // expected-note @below {{it is freed here}}
  "tw.region_free"(%region) : (!tw.region) -> ()
  // expected-error @below {{TMem is used after its region is freed}}
  %read = "tw.load"(%buffer, %c0, %c0) : (!buffer, i32, i32) -> !cells
  return
}

// -----
func.func @alloc_after_relinquish() {
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  // expected-note @below {{here}}
  "tw.relinquish"() : () -> ()
  // expected-error @below {{allocated after the block has relinquished}}
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  return
}

// -----
func.func @growing_allocation() {
  %small = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  %large = "tw.new_region"() {columns = 64, offset = 4} : () -> !tw.region
  // expected-note @below {{the smaller one is here}}
  "tw.region_alloc"(%small) : (!tw.region) -> ()
  // expected-error @below {{an allocation of 64 columns follows one of 32}}
  "tw.region_alloc"(%large) : (!tw.region) -> ()
  return
}

// -----
func.func @oversized_allocations() {
  %all = "tw.new_region"() {columns = 512, offset = 0} : () -> !tw.region
  %more = "tw.new_region"() {columns = 32, offset = 4} : () -> !tw.region
  "tw.region_alloc"(%all) : (!tw.region) -> ()
  // expected-error @below {{this allocation makes 544 columns}}
  "tw.region_alloc"(%more) : (!tw.region) -> ()
  return
}

// -----
!cells = tensor<128x4xf32, "registers 4:1*1, lanes 32:0*1, warps 4:0*32">
!buffer = !tw.tmem<tensor<128x4xf32>, {}>
func.func @overlapping_live_tensors() {
  %c0 = arith.constant 0 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  // expected-note @below {{that is here}}
  %first = "tw.carve"(%region) : (!tw.region) -> !buffer
  // expected-error @below {{this overlaps something that is live in TMem at the same time}}
  %second = "tw.carve"(%region) {column = 3} : (!tw.region) -> !buffer
  %a = "tw.load"(%first, %c0, %c0) : (!buffer, i32, i32) -> !cells
  %b = "tw.load"(%second, %c0, %c0) : (!buffer, i32, i32) -> !cells
  %c = "tw.load"(%first, %c0, %c0) : (!buffer, i32, i32) -> !cells
  "tw.tmem_wait"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

// -----
!cells = tensor<128x4xf32, "registers 4:1*1, lanes 32:0*1, warps 4:0*32">
!buffer = !tw.tmem<tensor<128x4xf32>, {}>
func.func @load_before_its_store_completes() {
  %c0 = arith.constant 0 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  %buffer = "tw.carve"(%region) : (!tw.region) -> !buffer
  %ones = arith.constant dense<1.0> : !cells
  // expected-note @below {{the earlier access is here}}
  "tw.store"(%buffer, %ones, %c0, %c0) : (!buffer, !cells, i32, i32) -> ()
  // expected-error @below {{tw.load runs while a TMem store has not completed}}
  %read = "tw.load"(%buffer, %c0, %c0) : (!buffer, i32, i32) -> !cells
  "tw.tmem_wait"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

// -----
!cells = tensor<128x4xf32, "registers 4:1*1, lanes 32:0*1, warps 4:0*32">
func.func @load_before_its_mma_completes() {
  %c0 = arith.constant 0 : i32
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  %acc = "tw.carve"(%region) : (!tw.region) -> !tw.tmem<tensor<128x32xf32>, {}>
  %a = "tw.alloc"() {offset = 1024} : () -> !tw.shared<tensor<128x16xf16>, {swizzle = 32}>
  %b = "tw.alloc"() {offset = 8192} : () -> !tw.shared<tensor<16x32xf16>, {swizzle = 64}>
  %false = arith.constant 0 : i1
  // expected-note @below {{the earlier access is here}}
  "tw.mma"(%a, %b, %acc, %false)
      : (!tw.shared<tensor<128x16xf16>, {swizzle = 32}>, !tw.shared<tensor<16x32xf16>, {swizzle = 64}>, !tw.tmem<tensor<128x32xf32>, {}>, i1) -> ()
  // expected-error @below {{tw.load runs while an MMA has not completed}}
  %read = "tw.load"(%acc, %c0, %c0) : (!tw.tmem<tensor<128x32xf32>, {}>, i32, i32) -> !cells
  "tw.tmem_wait"() : () -> ()
  "tw.barrier"() {tmem} : () -> ()
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

// -----
!runs = tensor<256xf32, "registers 2:0*1, lanes 32:0*2, warps 4:0*64">
!buffer = !tw.shared<tensor<256xf32>, {}>
func.func @tma_store_without_its_fence(%out: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  // expected-note @below {{the earlier access is here}}
  "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
  "tw.barrier"() : () -> ()
  // expected-error @below {{tw.tma_store runs without a proxy fence}}
  "tw.tma_store"(%out, %buffer, %c0) : (!tw.global<tensor<?xf32>>, !buffer, i32) -> ()
  return
}

// -----
!runs = tensor<256xf32, "registers 2:0*1, lanes 32:0*2, warps 4:0*64">
!buffer = !tw.shared<tensor<256xf32>, {}>
func.func @buffer_overwritten_while_a_store_reads_it(%out: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  // expected-note @below {{the earlier access is here}}
  "tw.tma_store"(%out, %buffer, %c0) : (!tw.global<tensor<?xf32>>, !buffer, i32) -> ()
  "tw.store_commit"() : () -> ()
  "tw.store_wait"() {pending = 1} : () -> ()
  "tw.barrier"() : () -> ()
  // expected-error @below {{tw.store runs while a TMA store still reads the buffer}}
  "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
  return
}

// -----
func.func @block_exits_while_a_store_reads(%out: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  %buffer = "tw.alloc"() {offset = 0} : () -> !tw.shared<tensor<256xf32>, {}>
  // expected-note @below {{the earlier access is here}}
  "tw.tma_store"(%out, %buffer, %c0) : (!tw.global<tensor<?xf32>>, !tw.shared<tensor<256xf32>, {}>, i32) -> ()
  "tw.store_commit"() : () -> ()
  // expected-error @below {{the block exits while a TMA store still reads the buffer}}
  return
}

// -----
!runs = tensor<256xf32, "registers 2:0*1, lanes 32:0*2, warps 4:0*64">
!buffer = !tw.shared<tensor<256xf32>, {}>
func.func @read_by_other_threads_without_a_barrier() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  // expected-note @below {{the earlier access is here}}
  "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
  // expected-error @below {{tw.load runs without a barrier after a write by other threads}}
  %read = "tw.load"(%buffer, %c1) : (!buffer, i32) -> !runs
  return
}

// -----
func.func @slot_that_is_never_committed() {
  %ring = "tw.new_ring"() {stages = 2, offset = 0} : () -> !tw.ring
  // expected-error @below {{this slot is never committed}}
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  return
}

// -----
!runs = tensor<256xf32, "registers 2:0*1, lanes 32:0*2, warps 4:0*64">
!buffer = !tw.shared<tensor<256xf32>, {}>
func.func @buffer_used_after_its_slot_is_released() {
  %c0 = arith.constant 0 : i32
  %ring = "tw.new_ring"() {stages = 2, offset = 4096} : () -> !tw.ring
  // expected-note @below {{the buffer is declared here}}
  %copies = "tw.alloc"(%ring) {offset = 0, stride = 2048} : (!tw.ring) -> !buffer
  %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
  %buffer = "tw.stage"(%copies, %slot) : (!buffer, !tw.slot) -> !buffer
  "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
  // expected-error @below {{only through a tw.stage of a slot that the role holds}}
  %read = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !runs
  return
}

// -----
func.func @roles_that_share_a_warp() {
  scf.execute_region no_inline {
    scf.yield
  } {tw.role = "first", tw.warps = array<i64: 0, 4>}
  // expected-error @below {{the roles first and second share a warp}}
  scf.execute_region no_inline {
    scf.yield
  } {tw.role = "second", tw.warps = array<i64: 3, 1>}
  return
}

// -----
func.func @layout_over_other_warps_than_the_roles() {
  // expected-error @below {{this tile is laid out over 2 warps, and its role has 4}}
  %tile = "tw.iota"() : () -> tensor<64xi32, "lanes 32:0*1, warps 2:0*32">
  return
}

// -----
// expected-error @below {{this kernel takes 233472 bytes of shared memory}}
func.func @buffer_past_the_end_of_shared_memory() {
  %buffer = "tw.alloc"() {offset = 232448} : () -> !tw.shared<tensor<256xf32>, {}>
  return
}

// -----
func.func @consumer_that_takes_a_turn_too_many() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %filled = arith.constant 5 : i32
  %used = arith.constant 6 : i32
  %ring = "tw.new_ring"() {stages = 2, offset = 0} : () -> !tw.ring
  scf.execute_region no_inline {
    scf.for %i = %c0 to %used step %c1 : i32 {
      // expected-error @below {{this waits for more slots than are ever filled}}
      %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
      "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    }
    scf.yield
  } {tw.role = "compute", tw.warps = array<i64: 0, 4>}
  scf.execute_region no_inline {
    scf.for %i = %c0 to %filled step %c1 : i32 {
      // expected-note @below {{they are filled here}}
      %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
      "tw.commit"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    }
    scf.yield
  } {tw.role = "load", tw.warps = array<i64: 4, 1>}
  return
}

// -----
func.func @producer_that_overfills_its_ring() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %filled = arith.constant 8 : i32
  %used = arith.constant 5 : i32
  %ring = "tw.new_ring"() {stages = 2, offset = 0} : () -> !tw.ring
  scf.execute_region no_inline {
    scf.for %i = %c0 to %used step %c1 : i32 {
      // expected-note @below {{they are used here}}
      %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
      "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    }
    scf.yield
  } {tw.role = "compute", tw.warps = array<i64: 0, 4>}
  scf.execute_region no_inline {
    scf.for %i = %c0 to %filled step %c1 : i32 {
      // expected-error @below {{this fills more slots than are ever used}}
      %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
      "tw.commit"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    }
    scf.yield
  } {tw.role = "load", tw.warps = array<i64: 4, 1>}
  return
}

// -----
func.func @second_consumer_that_takes_a_turn_too_many() {
  %ring = "tw.new_ring"() {stages = 2, offset = 0} : () -> !tw.ring
  scf.execute_region no_inline {
    %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
    "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    scf.yield
  } {tw.role = "compute", tw.warps = array<i64: 0, 4>}
  scf.execute_region no_inline {
    %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
    "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    // expected-error @below {{this waits for more slots than are ever filled}}
    %another = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
    "tw.release"(%ring, %another) : (!tw.ring, !tw.slot) -> ()
    scf.yield
  } {tw.role = "mma", tw.warps = array<i64: 4, 1>}
  scf.execute_region no_inline {
    // expected-note @below {{they are filled here}}
    %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
    "tw.commit"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    scf.yield
  } {tw.role = "load", tw.warps = array<i64: 5, 1>}
  return
}

// -----
!row = tensor<128xf32, "lanes 32:0*1, warps 4:0*32">
!buffer = !tw.shared<tensor<128xf32>, {}>
func.func @one_of_two_consumers_writes_the_slot() {
  %c0 = arith.constant 0 : i32
  %ring = "tw.new_ring"() {stages = 1, offset = 512} : () -> !tw.ring
  %buffer = "tw.alloc"(%ring) {offset = 0, stride = 512} : (!tw.ring) -> !buffer
  scf.execute_region no_inline {
    %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
    %stage = "tw.stage"(%buffer, %slot) : (!buffer, !tw.slot) -> !buffer
    %ones = arith.constant dense<1.0> : !row
    // expected-error @below {{several roles take this slot at once, so they may only read it}}
    "tw.store"(%stage, %ones, %c0) : (!buffer, !row, i32) -> ()
    "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    scf.yield
  } {tw.role = "compute", tw.warps = array<i64: 0, 4>}
  scf.execute_region no_inline {
    %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
    "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    scf.yield
  } {tw.role = "mma", tw.warps = array<i64: 4, 1>}
  scf.execute_region no_inline {
    %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
    "tw.commit"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
    scf.yield
  } {tw.role = "load", tw.warps = array<i64: 5, 1>}
  return
}
