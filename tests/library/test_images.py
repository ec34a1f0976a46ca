import numpy as np
import pytest
import torch
from graph_support import COLUMNS, ROWS, assert_close, build, native, random_arguments, sizes_of
from torch.nn import functional

from tilecast.library.antialiasing import antialiased
from tilecast.library.resizing import step_of
from tilecast.library.sampling import grid_sample
from tilecast.library.suppression import surviving_boxes

TORCH_MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [
        ("nearest", "zeros", False),
        ("nearest", "reflection", True),
        ("linear", "zeros", True),
        ("linear", "border", False),
        ("linear", "reflection", False),
        ("cubic", "reflection", True),
    ],
)
def test_grid_sample_matches_torch(mode, padding, corners):
    graph = build(
        lambda image, grid: grid_sample(image, grid, mode, padding, corners),
        (2, ROWS, 5, 3),
        (2, 4, 6, 2),
    )
    run = native(graph)
    for sizes in sizes_of(7, 1), sizes_of(1, 1):
        image, grid = map(torch.tensor, arguments := random_arguments(graph, sizes))
        expected = functional.grid_sample(
            image.permute(0, 3, 1, 2), grid, TORCH_MODES[mode], padding, corners
        )
        assert_close(*run(arguments, sizes), expected.permute(0, 2, 3, 1).numpy())


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_matches_torch(mode):
    def resize(x, like):
        return antialiased(x, 3, COLUMNS, step_of(x, 3, COLUMNS), mode == "cubic")

    graph = build(resize, (1, 2, 3, ROWS), (COLUMNS,))
    run = native(graph)
    for old, new in (37, 5), (9, 8), (4, 11), (13, 2):
        arguments = random_arguments(graph, sizes := sizes_of(old, new))
        x = torch.tensor(arguments[0])
        expected = functional.interpolate(x, (3, new), mode=TORCH_MODES[mode], antialias=True)
        assert_close(*run(arguments, sizes), expected.numpy())


def greedy(boxes, scores, most_overlap):
    def overlap(a, b):
        shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    kept = []
    for at in np.argsort(-scores, kind="stable"):
        kept += [at] * all(overlap(boxes[at], boxes[other]) <= most_overlap for other in kept)
    return kept + [-1] * (len(scores) - len(kept))


def test_suppression_keeps_what_a_greedy_search_does():
    graph = build(lambda boxes, scores: surviving_boxes(boxes, scores, 0.3), (ROWS, 4), (2, ROWS))
    run = native(graph)
    for count in 1, 40:
        boxes, scores = random_arguments(graph, sizes := sizes_of(count, 1))
        boxes[:, 2:], scores = boxes[:, :2] + abs(boxes[:, 2:]) + 1, scores.round()  # with ties
        (kept,) = run([boxes, scores], sizes)
        assert kept.tolist() == [greedy(boxes, row, 0.3) for row in scores]
