"""Moves the contents of tensors between the CPU and the GPU."""

from collections.abc import Sequence
from typing import Any

from sparsum.eager.operands import Broadcast, Content, base_of, is_on_gpu
from sparsum.errors import DeviceError, ExportError
from sparsum.formats.format import Format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.runtime import memory

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def available() -> tuple[str, ...]:
    from sparsum.gpu import driver

    try:
        driver.cupy()
    except DeviceError:
        return ("cpu",)
    return "cpu", "cuda"


def moved(content: Content, device: str) -> Content:
    """Scalars and splats are on no device, and stay as they are. A range is written out."""
    if not isinstance(device, str) or device not in ("cpu", "cuda"):
        raise DeviceError(f"the device is 'cpu' or 'cuda', not {device!r}")
    if device == "cpu" and not is_on_gpu(content):
        return content
    from sparsum.gpu import arrays, driver

    driver.cupy()
    base = base_of(content)
    if base.device == device or not base.ndim:
        return content
    if isinstance(base, Steps):
        memory.ensure_room(16 * base.shape[0], "a range")
        base = base.to_numpy()
    there: Any = arrays.upload(base) if device == "cuda" else arrays.download(base)
    return (
        Broadcast(there, content.shape, content.axes) if isinstance(content, Broadcast) else there
    )


def buffers(data: Any, format: Format) -> dict[str, Any]:
    """CuPy's views, which unlike NumPy's cannot be made read-only."""
    if not isinstance(data, Storage):
        return {"values": data.transpose(format.order).flattened().as_cupy()}
    arrays: Any = (*data.arrays, data.values)
    return {n: a.as_cupy() for n, a in zip((*format.arrays(), "values"), arrays, strict=True)}


def exported(content: Any, copy: bool) -> Any:
    """A dense tensor as CuPy's array, which keeps a consumer's stream in order with its own."""
    if isinstance(content, Broadcast | Storage):
        raise DeviceError("only a tensor that is stored plainly can leave the GPU without a copy")
    return (content.copy() if copy else content).as_cupy()


def dlpack_device(device: str) -> tuple[int, int]:
    if device == "cpu":
        return _DLPACK_CPU, 0
    from sparsum.gpu import driver

    return _DLPACK_CUDA, driver.device_number()


def einsum(text: str, arrays: Sequence[Any]) -> Any:
    """A contraction of dense arrays, which CuPy hands to cuBLAS."""
    from sparsum.gpu import driver

    with driver.refusing("a dense product"):
        return borrow(driver.cupy().einsum(text, *(a.as_cupy() for a in arrays), optimize=True))


def is_gpu_array(obj: Any) -> bool:
    """Whether it is another library's array on a GPU."""
    return hasattr(obj, "__dlpack_device__") and obj.__dlpack_device__()[0] == _DLPACK_CUDA


def borrow(obj: Any) -> Any:
    from sparsum.gpu.arrays import DeviceArray

    if hasattr(obj, "resolve_neg"):  # PyTorch keeps signs in flags, which DLPack would drop.
        obj = obj.resolve_conj().resolve_neg()
    try:
        array = DeviceArray.borrow(obj)
    except BufferError as error:
        raise ExportError(f"an array on the GPU cannot be shared: {error}") from None
    return array if array.ndim else array.download()
