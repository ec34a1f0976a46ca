"""A model's element types and stored tensors. External data is mapped, and not read."""

import math
import os
from pathlib import Path

import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from tilecast.errors import FileError, UnsupportedError, first_line
from tilecast.ir import dtypes
from tilecast.ir.dtypes import I8, U8, Array, DType
from tilecast.runtime.files import Extent, OpenFile
from tilecast.runtime.memory import require_memory

# Stored two to a byte, and read as one each. No op gives them.
NIBBLES: dict[int, DType] = {TensorProto.INT4: I8, TensorProto.UINT4: U8}
_DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in dtypes.ALL}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"tensors of the type {str(name).lower()} are not supported")
    return _DTYPES[code]


def code_of(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def spelling_of(type_: TypeProto) -> str:
    """As the standard's documents write it."""
    code = type_.tensor_type.elem_type
    name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else "undefined"
    return f"tensor({name.lower()})"


def dtype_spelled(spelling: str) -> DType:
    return dtype_of(TensorProto.DataType.Value(spelling[len("tensor(") : -1].upper()))


class TensorReader:
    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._files: dict[str, OpenFile] = {}

    def read(self, tensor: TensorProto) -> Array:
        dtype, shape = NIBBLES.get(tensor.data_type) or dtype_of(tensor.data_type), (*tensor.dims,)
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {list(shape)}")
            if tensor.data_location != TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor).astype(dtype, copy=False)
            if tensor.data_type not in NIBBLES:
                return self._mapped(tensor, dtype, shape)
            packed = self._mapped(tensor, U8, ((math.prod(shape) + 1) // 2,))
            require_memory(4 * packed.nbytes)
            whole = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=packed.tobytes())
            return self.read(whole)
        except (ValueError, OverflowError) as error:
            problem = f"the tensor {tensor.name!r} is damaged: {first_line(error)}"
            raise FileError(problem, at=self._model or "") from None

    def _mapped(self, tensor: TensorProto, dtype: DType, shape: tuple[int, ...]) -> Array:
        place = {entry.key: entry.value for entry in tensor.external_data}
        location, start = place.get("location", ""), int(place.get("offset", 0))
        size = math.prod(shape) * dtype.itemsize
        if start < 0 or int(place.get("length", size)) != size:
            raise ValueError("its offset or its length does not suit its shape")
        if location not in self._files:
            self._files[location] = self._open(location)
        file = self._files[location]
        if start + size > file.opened.st_size:
            problem = f"the external data ends before the tensor {tensor.name!r} does"
            raise FileError(problem, at=file.name, fix="copy it again")
        array = Extent(file, start, size, dtype, shape).read()
        return array if array.flags.aligned else np.array(array)

    def _open(self, location: str) -> OpenFile:
        if self._model is None:
            problem = f"the model has external data in {location!r}"
            raise FileError(problem, fix="give the path of its file")
        # In the Hugging Face cache, the model and its data are both links into one other folder.
        folders = self._model.parent.resolve(), self._model.resolve().parent
        path = Path(os.path.realpath(self._model.parent / location))
        if os.path.isabs(location) or not any(map(path.is_relative_to, folders)):
            problem = f"the external data {location!r} lies outside the model's folder"
            raise FileError(problem, at=self._model, fix="put it beside the model")
        if not os.path.isfile(path):
            problem = f"the external data {location!r} is missing"
            raise FileError(problem, at=self._model, fix="put that file beside the model")
        try:
            return OpenFile(path.open("rb"), str(path))
        except OSError as error:
            raise FileError(f"cannot read the file: {error.strerror or error}", at=path) from None
