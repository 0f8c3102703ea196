// RUN: tilewright-opt %s --pass-pipeline='builtin.module(func.func(cse, choose-schedule), symbol-dce)' --simplify \
// RUN:   --mlir-print-ir-after-all -o %t 2>&1 | FileCheck %s
// RUN: not tilewright-opt %s --convert-scf-to-cf --simplify 2>&1 | FileCheck %s --check-prefix=REFUSED

// CHECK: IR Dump After cse
// CHECK: IR Dump After choose-schedule
// CHECK: tw.warps = 4
// CHECK: IR Dump After symbol-dce
// CHECK: IR Dump After simplify

// Our passes never see what an upstream pass has made of a kernel, unless it still is one.
// REFUSED: error: cf.cond_br cannot appear in a kernel
func.func @kernel(%a: i32, %b: i32) {
  %wanted = arith.cmpi eq, %a, %b : i32
  scf.if %wanted {
    "tw.assert"(%wanted) {message = "unreachable"} : (i1) -> ()
  }
  return
}
