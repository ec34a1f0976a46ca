"""Plain float32 panels, which every target has and every precision permits."""

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import pack
from tilecast.backends.cpu.formats.register_tile import RegisterTile
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Value


class Float32(Format):
    name = "packed"
    precision = "float32"
    tolerance = 2e-6
    dtype = F32

    def prepack(self, matrix: Value, width: int) -> Value:
        return pack(matrix, width)

    def multiply(self, tile: RegisterTile) -> None:
        tile.sum_floats(tile.load_row)

    def pays_for(self, a: Value, b: Value) -> bool:
        return True


FLOAT32 = Float32()
