"""Checks how deep MLIR text nests, before a parser that recurses without a limit meets it."""

import re
from collections import Counter
from mmap import mmap

from tilecast.errors import FileError
from tilecast.runtime.files import PathLike

_DEEPEST = 500
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}", b"<": b">"}
_TOKEN = re.compile(
    rb"""
    (?=["/\#!a<>()\[\]{}-])  # lets the search pass quickly over numbers
    (?: "(?:[^"\\\n]++|\\.)*+"? | -> | <=
      | (?P<bracket> [<>()\[\]{}] )
      | (?P<comment> //[^\n\r]*+ )
      | (?P<affine> affine_ | \#sparse_tensor )
      | (?P<alias> [\#!][\w.$-]++ ) (?P<defined> (?:\s|//[^\n\r]*+)*+ = )?
    )""",
    re.VERBOSE,
)


def check_nesting(text: mmap, path: PathLike) -> bool:
    """Refuses brackets that nest too deep, with aliases written out. Gives whether that is all.

    It is not if the text has an affine expression, which nests by its operators, or a comment in
    angle brackets, where a dialect may take it for text.
    """
    expected: list[bytes] = []
    depths = Counter[bytes]()  # of each alias
    defining, is_certain = b"", True
    for token in _TOKEN.finditer(text):
        bracket, alias = token["bracket"], token["alias"]
        if token["affine"] or (token["comment"] and b">" in expected):
            is_certain = False
        elif token["defined"] and not expected:
            defining = alias
        elif expected[-1:] == [bracket]:
            expected.pop()
        elif bracket in _CLOSERS or alias:
            expected += [_CLOSERS[bracket]] if bracket else []
            depth = len(expected) + (depths[alias] if alias != defining else 0)
            depths[defining] = max(depths[defining], depth)
            if depth > _DEEPEST:
                raise FileError(f"brackets nest over {_DEEPEST} deep", at=path)
    return is_certain
