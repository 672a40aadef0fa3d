// The runner's functions, and the operations on plain buffers.
func.func private @rtsrand(index) -> !llvm.ptr
func.func private @rtrand(!llvm.ptr, index) -> index
func.func private @rtdrand(!llvm.ptr)
func.func private @shuffle(memref<?xi64>, !llvm.ptr) attributes {llvm.emit_c_interface}
func.func private @printMemrefI64(memref<*xi64>) attributes {llvm.emit_c_interface}
func.func private @printMemrefF64(tensor<*xf64>)
func.func private @printF64(f64)

func.func @show(%a: memref<?xi64>) {
  %any = memref.cast %a : memref<?xi64> to memref<*xi64>
  call @printMemrefI64(%any) : (memref<*xi64>) -> ()
  return
}

func.func @main() {
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %huge = arith.constant 100000000000 : index
  %source = call @rtsrand(%c3) : (index) -> !llvm.ptr
  %a = memref.alloc(%c8) : memref<?xi64>
  call @shuffle(%a, %source) : (memref<?xi64>, !llvm.ptr) -> ()
  call @show(%a) : (memref<?xi64>) -> ()
  %n = call @rtrand(%source, %huge) : (!llvm.ptr, index) -> index
  vector.print %n : index
  call @rtdrand(%source) : (!llvm.ptr) -> ()

  sparse_tensor.sort hybrid_quick_sort %c3, %a {perm_map = affine_map<(i, j) -> (j, i)>} : memref<?xi64>
  call @show(%a) : (memref<?xi64>) -> ()
  %seven = arith.constant 7 : i64
  %grown, %size = sparse_tensor.push_back %c8, %a, %seven, %c8 : index, memref<?xi64>, i64, index
  call @show(%grown) : (memref<?xi64>) -> ()

  %cube = tensor.generate {
  ^bb0(%i: index, %j: index, %k: index):
    %at = affine.apply affine_map<(i, j, k) -> (i * 100 + j * 10 + k)>(%i, %j, %k)
    %w = arith.index_cast %at : index to i32
    %f = arith.sitofp %w : i32 to f64
    tensor.yield %f : f64
  } : tensor<2x1x2xf64>
  %padded = tensor.pad %cube low[0, 1, 0] high[0, 0, 1] {
  ^bb0(%i: index, %j: index, %k: index):
    %w = arith.index_cast %k : index to i32
    %f = arith.sitofp %w : i32 to f64
    %g = arith.negf %f : f64
    tensor.yield %g : f64
  } : tensor<2x1x2xf64> to tensor<2x2x3xf64>
  %any = tensor.cast %padded : tensor<2x2x3xf64> to tensor<*xf64>
  call @printMemrefF64(%any) : (tensor<*xf64>) -> ()
  %third = arith.constant 0.333333333 : f64
  call @printF64(%third) : (f64) -> ()
  vector.print punctuation <newline>
  return
}
