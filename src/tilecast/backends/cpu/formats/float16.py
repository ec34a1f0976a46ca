"""Panels of float16, widened as they are read: the KV cache below float32."""

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import pack
from tilecast.backends.cpu.formats.register_tile import RegisterTile
from tilecast.ir import ops
from tilecast.ir.dtypes import F16
from tilecast.ir.graph import Value


class Float16(Format):
    name = "half"
    precision = "16bit"
    tolerance = 5e-4
    dtype = F16

    def prepack(self, matrix: Value, width: int) -> Value:
        return ops.cast(pack(matrix, width), F16)

    def multiply(self, tile: RegisterTile) -> None:
        tile.sum_floats(tile.load_row)

    def pays_for(self, a: Value, b: Value) -> bool:
        """Weights have block float, which is finer and faster."""
        return False


FLOAT16 = Float16()
