// A skyline matrix: each row stores everything from its first entry to its last.
#Band = #sparse_tensor.encoding<{
  map = (i, j) -> (i : dense, j : custom(slots = @slots, entry = @entry, locate = @locate))
}>

func.func @slots(%starts: memref<?xindex>, %firsts: memref<?xi32>, %size: index, %parent: index) -> (index, index) {
  %c1 = arith.constant 1 : index
  %next = arith.addi %parent, %c1 : index
  %start = memref.load %starts[%parent] : memref<?xindex>
  %stop = memref.load %starts[%next] : memref<?xindex>
  return %start, %stop : index, index
}

func.func @shift(%starts: memref<?xindex>, %firsts: memref<?xi32>, %parent: index) -> index {
  %start = memref.load %starts[%parent] : memref<?xindex>
  %narrow = memref.load %firsts[%parent] : memref<?xi32>
  %first = arith.index_cast %narrow : i32 to index
  %shift = arith.subi %first, %start : index
  return %shift : index
}

func.func @entry(%starts: memref<?xindex>, %firsts: memref<?xi32>, %size: index, %parent: index, %slot: index) -> index {
  %shift = call @shift(%starts, %firsts, %parent) : (memref<?xindex>, memref<?xi32>, index) -> index
  %coordinate = arith.addi %slot, %shift : index
  return %coordinate : index
}

func.func @locate(%starts: memref<?xindex>, %firsts: memref<?xi32>, %size: index, %parent: index, %coordinate: index) -> index {
  %shift = call @shift(%starts, %firsts, %parent) : (memref<?xindex>, memref<?xi32>, index) -> index
  %slot = arith.subi %coordinate, %shift : index
  return %slot : index
}

func.func @main() {
  %starts = arith.constant dense<[0, 2, 5, 5, 7]> : tensor<5xindex>
  %firsts = arith.constant dense<[0, 0, 0, 2]> : tensor<4xi32>
  %values = arith.constant dense<[4.0, 1.0, 1.0, 0.0, 2.0, 3.0, 5.0]> : tensor<7xf64>
  %A = sparse_tensor.assemble (%starts, %firsts), %values
     : (tensor<5xindex>, tensor<4xi32>), tensor<7xf64> to tensor<4x4xf64, #Band>
  %x = arith.constant dense<[1.0, 10.0, 100.0, 1000.0]> : tensor<4xf64>
  %zero = arith.constant dense<0.0> : tensor<4xf64>
  %y = linalg.matvec ins(%A, %x : tensor<4x4xf64, #Band>, tensor<4xf64>) outs(%zero : tensor<4xf64>) -> tensor<4xf64>
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f64
  %v = vector.transfer_read %y[%c0], %pad : tensor<4xf64>, vector<4xf64>
  vector.print %v : vector<4xf64>
  return
}
