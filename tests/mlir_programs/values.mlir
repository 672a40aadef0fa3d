// A tensor keeps its value, whatever is inserted into it later.
func.func @show(%t: tensor<4xi32>) {
  %c0 = arith.constant 0 : index
  %pad = arith.constant -1 : i32
  %v = vector.transfer_read %t[%c0], %pad : tensor<4xi32>, vector<5xi32>
  vector.print %v : vector<5xi32>
  return
}

func.func @bump(%t: tensor<4xi32>, %i: index) -> tensor<4xi32> {
  %old = tensor.extract %t[%i] : tensor<4xi32>
  %new = arith.addi %old, %old : i32
  %r = tensor.insert %new into %t[%i] : tensor<4xi32>
  return %r : tensor<4xi32>
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %nine = arith.constant 9 : i32
  %start = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %a = tensor.insert %nine into %start[%c0] : tensor<4xi32>
  %part = tensor.extract_slice %a[1][2][2] : tensor<4xi32> to tensor<2xi32>
  %b = tensor.insert %nine into %a[%c1] : tensor<4xi32>

  // The loop starts from a tensor that it also reads.
  %shifted = scf.for %i = %c1 to %c4 step %c1 iter_args(%t = %b) -> tensor<4xi32> {
    %before = arith.subi %i, %c1 : index
    %v = tensor.extract %b[%before] : tensor<4xi32>
    %u = tensor.insert %v into %t[%i] : tensor<4xi32>
    scf.yield %u : tensor<4xi32>
  }

  // Each iteration starts from the same tensor.
  %fresh = call @bump(%start, %c0) : (tensor<4xi32>, index) -> tensor<4xi32>
  %last = scf.for %i = %c0 to %c4 step %c1 iter_args(%t = %start) -> tensor<4xi32> {
    %u = func.call @bump(%fresh, %i) : (tensor<4xi32>, index) -> tensor<4xi32>
    scf.yield %u : tensor<4xi32>
  }

  // The old value is read after the insertion, and one of two is changed in a branch.
  %pair:3 = scf.for %i = %c0 to %c4 step %c1 iter_args(%x = %start, %y = %start, %sum = %nine)
      -> (tensor<4xi32>, tensor<4xi32>, i32) {
    %u = tensor.insert %nine into %x[%i] : tensor<4xi32>
    %old = tensor.extract %x[%i] : tensor<4xi32>
    %s = arith.addi %sum, %old : i32
    scf.yield %u, %y, %s : tensor<4xi32>, tensor<4xi32>, i32
  }
  %some = scf.for %i = %c0 to %c4 step %c1 iter_args(%t = %pair#1) -> tensor<4xi32> {
    %late = arith.cmpi uge, %i, %c2 : index
    %u = scf.if %late -> tensor<4xi32> {
      %v = func.call @bump(%t, %i) : (tensor<4xi32>, index) -> tensor<4xi32>
      scf.yield %v : tensor<4xi32>
    } else {
      scf.yield %t : tensor<4xi32>
    }
    scf.yield %u : tensor<4xi32>
  }
  %patched = tensor.insert_slice %part into %some[0][2][1] : tensor<2xi32> into tensor<4xi32>

  call @show(%start) : (tensor<4xi32>) -> ()
  call @show(%b) : (tensor<4xi32>) -> ()
  call @show(%shifted) : (tensor<4xi32>) -> ()
  call @show(%last) : (tensor<4xi32>) -> ()
  call @show(%pair#0) : (tensor<4xi32>) -> ()
  call @show(%some) : (tensor<4xi32>) -> ()
  call @show(%patched) : (tensor<4xi32>) -> ()
  vector.print %pair#2 : i32
  return
}
