// Loops, branches and calls.
memref.global "private" @table : memref<3xi32> = dense<[5, 6, 7]>

func.func @collatz(%start: i64) -> i32 {
  %zero = arith.constant 0 : i32
  %next = arith.constant 1 : i32
  %one = arith.constant 1 : i64
  %three = arith.constant 3 : i64
  %r:2 = scf.while (%n = %start, %steps = %zero) : (i64, i32) -> (i64, i32) {
    %more = arith.cmpi ne, %n, %one : i64
    scf.condition(%more) %n, %steps : i64, i32
  } do {
  ^bb0(%n: i64, %steps: i32):
    %odd = arith.trunci %n : i64 to i1
    %m = scf.if %odd -> i64 {
      %t = arith.muli %n, %three : i64
      %u = arith.addi %t, %one : i64
      scf.yield %u : i64
    } else {
      %h = arith.shrui %n, %one : i64
      scf.yield %h : i64
    }
    %s = arith.addi %steps, %next : i32
    scf.yield %m, %s : i64, i32
  }
  return %r#1 : i32
}

func.func @factorial(%n: i64) -> i64 {
  %one = arith.constant 1 : i64
  %small = arith.cmpi sle, %n, %one : i64
  cf.cond_br %small, ^done(%one : i64), ^recur
^recur:
  %m = arith.subi %n, %one : i64
  %f = call @factorial(%m) : (i64) -> i64
  %p = arith.muli %f, %n : i64
  cf.br ^done(%p : i64)
^done(%r: i64):
  return %r : i64
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c7 = arith.constant 7 : index
  %low = arith.constant -3 : i64
  %high = arith.constant 28 : i64
  %ten = arith.constant 10 : i64
  %zero = arith.constant 0 : i32

  // The carried values swap.
  %swap:2 = scf.for %i = %low to %high step %ten iter_args(%a = %low, %b = %high) -> (i64, i64) : i64 {
    %s = arith.addi %a, %i : i64
    scf.yield %b, %s : i64, i64
  }
  vector.print %swap#0 : i64
  vector.print %swap#1 : i64

  %total = scf.for %i = %c1 to %c7 step %c1 iter_args(%sum = %zero) -> i32 {
    %n = arith.index_cast %i : index to i64
    %steps = func.call @collatz(%n) : (i64) -> i32
    %extra = scf.index_switch %i -> i32
    case 2 {
      %table = memref.get_global @table : memref<3xi32>
      %v = memref.load %table[%i] : memref<3xi32>
      scf.yield %v : i32
    }
    default {
      scf.yield %steps : i32
    }
    %s = arith.addi %sum, %extra : i32
    scf.yield %s : i32
  }
  vector.print %total : i32

  %factorial = func.constant @factorial : (i64) -> i64
  %f = func.call_indirect %factorial(%ten) : (i64) -> i64
  vector.print %f : i64

  %r = scf.parallel (%i, %j) = (%c0, %c1) to (%c3, %c7) step (%c1, %c2) init (%c0) -> index {
    %v = affine.apply affine_map<(i, j) -> ((i - j) floordiv 2 + (i - j) mod 3 * 10 + j ceildiv 2)>(%i, %j)
    scf.reduce(%v : index) {
    ^bb0(%a: index, %b: index):
      %s = arith.addi %a, %b : index
      scf.reduce.return %s : index
    }
  }
  vector.print %r : index

  %never = scf.for %i = %c7 to %c0 step %c1 iter_args(%a = %c2) -> index {
    scf.yield %i : index
  }
  vector.print %never : index
  return
}
