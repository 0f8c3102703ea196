// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

// Each case breaks one rule of an op that picks or updates elements, or makes programs cooperate.

func.func @two_indices_for_one_axis(%x: !tw.global<tensor<?xi32>>, %i: i32) {
  // expected-error @below {{tw.load_elements: the values must have the memory's element type, and each axis needs i32 or i64 indices of their shape}}
  %0 = "tw.load_elements"(%x, %i, %i) : (!tw.global<tensor<?xi32>>, i32, i32) -> i32
  return
}

// -----
func.func @elements_of_a_number(%i: i32) {
  // expected-error @below {{must be a tensor or a shared buffer, not}}
  %0 = "tw.load_elements"(%i, %i) : (i32, i32) -> i32
  return
}

// -----
func.func @float_index(%x: !tw.global<tensor<?xi32>>, %i: f32) {
  // expected-error @below {{must be a tile or an i32 or i64, not}}
  %0 = "tw.load_elements"(%x, %i) : (!tw.global<tensor<?xi32>>, f32) -> i32
  return
}

// -----
func.func @unknown_order(%x: !tw.global<tensor<?xi32>>, %i: i32) {
  // expected-error @below {{tw.atomic: the order must be one of relaxed, acquire, release, acq_rel}}
  %0 = "tw.atomic"(%x, %i, %i) {kind = "add", order = "seq_cst"} : (!tw.global<tensor<?xi32>>, i32, i32) -> i32
  return
}

// -----
func.func @unknown_update(%x: !tw.global<tensor<?xi32>>, %i: i32) {
  // expected-error @below {{tw.atomic: the kind must be one of add, max, min, and, or, xor, exchange, count, and take the element type}}
  %0 = "tw.atomic"(%x, %i, %i) {kind = "sub"} : (!tw.global<tensor<?xi32>>, i32, i32) -> i32
  return
}

// -----
func.func @swapped_byte(%x: !tw.global<tensor<?xi8>>, %byte: i8, %i: i32) {
  // expected-error @below {{tw.compare_and_swap: the elements must have 16, 32 or 64 bits}}
  %0 = "tw.compare_and_swap"(%x, %byte, %byte, %i) : (!tw.global<tensor<?xi8>>, i8, i8, i32) -> i8
  return
}

// -----
func.func @added_bytes(%x: !tw.global<tensor<?xi8>>) {
  %rows = arith.constant dense<0> : tensor<8xi32>
  %bytes = arith.constant dense<0> : tensor<8xi8>
  // expected-error @below {{tw.scatter: to be added, the elements must be f16, bf16, f32, f64, i32 or i64}}
  "tw.scatter"(%x, %rows, %bytes) {add} : (!tw.global<tensor<?xi8>>, tensor<8xi32>, tensor<8xi8>) -> ()
  return
}

// -----
func.func @counter_of_the_waits() {
  // expected-error @below {{tw.next_tile: the counter must be from 1 to 30}}
  %0 = "tw.next_tile"() {counter = 0} : () -> i32
  return
}

// -----
func.func @wait_for_the_first_phase() {
  // expected-error @below {{tw.grid_wait: the phase must be positive}}
  "tw.grid_wait"() {phase = 0} : () -> ()
  return
}

// -----
func.func @stride_that_adds_an_axis(%x: !tw.global<tensor<?xi32>>, %i: i32) {
  // expected-error @below {{tw.stride: the view must have the tensor's element type and rank}}
  %0 = "tw.stride"(%x, %i, %i) {axis = 0} : (!tw.global<tensor<?xi32>>, i32, i32) -> !tw.global<tensor<?x?xi32>>
  return
}

// -----
func.func @one_extent_for_two_axes(%x: !tw.global<tensor<?xi32>>, %i: i32) {
  // expected-error @below {{tw.regroup: the view must have the tensor's element type, and an axis for each extent}}
  %0 = "tw.regroup"(%x, %i) : (!tw.global<tensor<?xi32>>, i32) -> !tw.global<tensor<?x?xi32>>
  return
}

// -----
func.func @answer_between_words() {
  // expected-error @below {{tw.next_tile: the offset must be a non-negative multiple of 8}}
  %0 = "tw.next_tile"() {offset = 4} : () -> i32
  return
}
