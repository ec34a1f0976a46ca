import pytest
import torch

import tilecast as tc

GRID = tc.Mesh((2, 3))


@pytest.mark.parametrize(
    ("mesh", "shard"),
    [
        (None, None),
        (GRID, None),
        (GRID, "width"),
        (GRID, "vocabulary"),
        (tc.Mesh(16), "vocabulary"),
    ],
)
def test_an_embedding_is_updated_under_its_trace(mesh, shard):
    tables, ids = torch.randn(3, 11, 7), torch.tensor([[0, 10], [5, 5], [3, 8]])
    embedding = tc.nn.Embedding(tables[0], scale=2, mesh=mesh, shard=shard, padded_vocabulary=14)
    assert embedding.weight.nbytes == 14 * 7 * 4
    assert torch.equal(embedding(ids).torch(), tables[0][ids] * 2)
    step = tc.trace(embedding, tc.tensor(ids, mesh=mesh, shard=(0, None) if mesh is GRID else None))
    embedding.update(tc.tensor(tables[1][None, None], mesh=mesh))
    assert torch.equal(step().torch(), tables[1][ids] * 2)
    embedding.update(torch.cat([tables[2], torch.ones(3, 7)]))
    assert torch.equal(step().torch(), tables[2][ids] * 2)
    for bad in (-1, 11):
        with pytest.raises(tc.InputError, match=f"index {bad} is outside a table of 11"):
            embedding([bad])
    with pytest.raises(tc.ShapeError, match=r"takes \[11, 7\]"):
        embedding.update(tables[0].T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "width"}, "shard is 'width', but there is no mesh"),
        ({"shard": [0], "mesh": GRID}, "use 'width', 'vocabulary' or None"),
        ({"padded_vocabulary": 3}, "at least the vocabulary, 4"),
        ({"padded_vocabulary": 10**15}, "memory"),
        ({"padded_vocabulary": 10**400}, "memory"),
        ({"scale": 10**400}, "too large for a float"),
        ({"scale": "2"}, "give a number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tc.Error, match=message):
        tc.nn.Embedding(torch.ones(4, 2), **options)
