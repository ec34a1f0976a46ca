"""A model's element types and stored tensors. Those of a file stay in it, and are mapped."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from tilecast.errors import FileError, UnsupportedError, first_line
from tilecast.frontends.onnx.remembering import Place
from tilecast.ir import dtypes
from tilecast.ir.dtypes import I8, U8, Array, DType
from tilecast.runtime.files import Extent, OpenFile, bytes_of, identity_of
from tilecast.runtime.memory import require_memory
from tilecast.runtime.system import open_replaceable
from tilecast.runtime.weights.sources import same_bits

# Stored two to a byte, and read as one each. No op gives them.
NIBBLES: dict[int, DType] = {TensorProto.INT4: I8, TensorProto.UINT4: U8}
_WORTH_MAPPING = 1024  # bytes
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


def open_file(path: Path) -> OpenFile:
    try:
        return OpenFile(open_replaceable(path), str(path.absolute()))
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror or error}", at=path) from None


class TensorReader:
    def __init__(self, file: OpenFile | None) -> None:
        self._file, self._model = file, Path(file.name) if file else None
        self._files: dict[str, OpenFile] = {}  # of external data, by location
        self._places: dict[int, tuple[Array, Place]] = {}  # by the identity of a mapped array
        self._cursor = 0  # in the model's own file, after the last tensor found

    def identities(self) -> dict[str, tuple[int, ...]]:
        files = filter(None, [self._file, *self._files.values()])
        return {file.name: identity_of(file.opened) for file in files}

    def place_of(self, array: Array) -> Place | None:
        return self._places[id(array)][1] if id(array) in self._places else None

    def read_all(self, tensors: Iterable[TensorProto]) -> dict[str, Array]:
        """By name. They are in the order of the file."""
        self._cursor = 0
        return {tensor.name: self._found(tensor, self.read(tensor)) for tensor in tensors}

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
        return self._noted(Extent(file, start, size, dtype, shape))

    def _found(self, tensor: TensorProto, array: Array) -> Array:
        """The same bytes where they lie in the model's file, which the parser does not tell."""
        is_raw = tensor.HasField("raw_data") and tensor.data_type not in NIBBLES
        if self._file is None or not is_raw or array.nbytes < _WORTH_MAPPING:
            return array
        whole, data = self._file.mapped(self._file.opened.st_size), bytes_of(array)
        start = whole.find(data[:_WORTH_MAPPING], self._cursor)
        extent = Extent(self._file, start, len(data), array.dtype, array.shape)
        if not 0 <= start <= len(whole) - len(data) or not same_bits(extent.read(), array):
            self._cursor = len(whole) if start < 0 else self._cursor
            return array
        self._cursor = start + len(data)
        return self._noted(extent)

    def _noted(self, extent: Extent) -> Array:
        array = extent.read()
        if extent.size < _WORTH_MAPPING:
            return np.array(array)
        place = Place(extent.file.name, extent.start, extent.size, extent.dtype, extent.shape)
        self._places[id(array)] = array, place
        return array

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
        return open_file(self._model.parent / location)
