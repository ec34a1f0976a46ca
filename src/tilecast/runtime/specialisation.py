"""Several programs of one model, each for the sizes that the others exclude."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tilecast.errors import InputError, ModelError, ShapeError
from tilecast.runtime.program import Program

MOST_SPECIALISATIONS = 8  # a model that fixes a length needs one for each


def specialised_call(
    programs: list[Program],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    compile: Callable[[], Program],
) -> Callable[[], Any]:
    """The call, ready to run on whichever of `programs` takes it, or on one compiled for it.

    The list is kept in order of use, and loses its first program when it is full.
    """
    refusals = []
    for program in reversed(programs):
        try:
            call = program._bind(args, kwargs)
        except InputError as refusal:
            refusals.append((refusal.problem, refusal.at, refusal.fix))
        else:
            programs.remove(program)
            break
    else:
        try:
            program = compile()
        except (InputError, ModelError, ShapeError) as error:
            if not refusals:
                raise
            # The model does not take these inputs either, and a program says best why.
            problem, at, fix = refusals[0]
            raise InputError(problem, at=at, fix=fix) from error
        call = program._bind(args, kwargs)
    programs.append(program)
    del programs[:-MOST_SPECIALISATIONS]
    return partial(program._run, call)
