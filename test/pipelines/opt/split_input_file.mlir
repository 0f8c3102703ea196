// RUN: not tilewright-opt %s --split-input-file 2> %t.errors | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR --input-file=%t.errors

// CHECK: @same_name()
func.func @same_name() {
  return
}

// -----
// CHECK-NOT: @an_error_keeps_its_line_and_stops_only_its_part
func.func @an_error_keeps_its_line_and_stops_only_its_part() {
  // ERROR:      split_input_file.mlir:[[@LINE+3]]:8: error: tw.program_id: the axis must be 0, 1 or 2
  // ERROR-NEXT: | %0 = "tw.program_id"
  // ERROR-NEXT: | ^
  %0 = "tw.program_id"() {axis = 3} : () -> i32
  return
}

// -----
// CHECK: {{^}}// ---
// CHECK: @same_name(%
func.func @same_name(%a: i32) {
  return
}
