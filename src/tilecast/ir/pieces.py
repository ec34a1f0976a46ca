"""How a size is cut among the devices of a mesh."""


def pieces(size: int, parts: int) -> list[range]:
    """As in `numpy.array_split`: lengths differ by at most one, and the longer come first."""
    length, longer = divmod(size, parts)
    starts = [part * length + min(part, longer) for part in range(parts + 1)]
    return [*map(range, starts, starts[1:])]
