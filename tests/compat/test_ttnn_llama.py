"""A Llama decoder layer in ttnn calls, split over a row of devices, against transformers."""

import pytest
import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding
from ttnn_support import mesh_of, put, put_integers, ttnn

WIDTH, HEADS, KV_HEADS, SIZE, CAPACITY, PAGE = 128, 4, 2, 32, 64, 16
LENGTHS = [32, 19]  # of the users' prompts, which are padded to 32
STEPS = 3
CONFIG = LlamaConfig(
    hidden_size=WIDTH,
    intermediate_size=192,
    num_attention_heads=HEADS,
    num_key_value_heads=KV_HEADS,
    rms_norm_eps=1e-5,
    attn_implementation="sdpa",
)


def paired(halves):
    """The last axis from Hugging Face's two halves to neighbouring pairs."""
    return halves.unflatten(-1, (-1, 2, SIZE // 2)).transpose(-1, -2).flatten(-3)


class Layer:
    """The residual stream is cut along its width, and attention and the MLP along their heads."""

    def __init__(self, source, mesh, weights, pages):
        self.mesh, self.count = mesh, mesh.get_num_devices()
        self.heads = {"num_heads": HEADS // self.count, "num_kv_heads": KV_HEADS // self.count}
        w = {name.split(".")[-2]: it.detach() for name, it in source.named_parameters()}
        parts = [paired(w["q_proj"].T), paired(w["k_proj"].T), w["v_proj"].T]
        by_device = zip(*(it.chunk(self.count, -1) for it in parts), strict=True)
        self.qkv = put(torch.cat([it for own in by_device for it in own], -1), mesh, weights, -1)
        self.gate, self.up = (put(w[it].T, mesh, weights, -1) for it in ("gate_proj", "up_proj"))
        self.out, self.down = (put(w[it].T, mesh, weights, -2) for it in ("o_proj", "down_proj"))
        self.gains = [
            put(w[it].reshape(1, 1, -1, 32), mesh, ttnn.bfloat16, 2, layout=ttnn.ROW_MAJOR_LAYOUT)
            for it in ("input_layernorm", "post_attention_layernorm")
        ]
        angles = LlamaRotaryEmbedding(CONFIG)(torch.ones(1), torch.arange(CAPACITY)[None])
        self.angles = [put(paired(it)[None], mesh, ttnn.bfloat16) for it in angles]
        turn = torch.block_diag(*[torch.tensor([[0.0, 1], [-1, 0]])] * 16)
        self.turn = put(turn[None, None], mesh, ttnn.bfloat16)
        blocks = len(LENGTHS) * CAPACITY // PAGE
        shape = (blocks, KV_HEADS, PAGE) if pages else (len(LENGTHS), KV_HEADS, CAPACITY)
        self.caches = [put(torch.zeros(*shape, SIZE), mesh, weights, 1) for _ in "kv"]
        table = torch.randperm(blocks).reshape(len(LENGTHS), -1)
        self.pages = put_integers(table, mesh) if pages else None

    def __call__(self, x, attention, *where):
        qkv = ttnn.linear(self.normalised(x, self.gains[0]), self.qkv)
        attended = ttnn.linear(attention(qkv, *where), self.out)
        ttnn.deallocate(qkv)
        x = x + ttnn.reduce_scatter(attended, 3)
        hidden = self.normalised(x, self.gains[1])
        gate, up = ttnn.linear(hidden, self.gate), ttnn.linear(hidden, self.up)
        gated = ttnn.mul(gate, up, input_tensor_a_activations=[ttnn.UnaryOpType.SILU])
        return ttnn.add(x, ttnn.reduce_scatter(ttnn.linear(gated, self.down), 3))

    def normalised(self, x, gain):
        if self.count == 1:
            return ttnn.rms_norm(x, epsilon=CONFIG.rms_norm_eps, weight=gain)
        stats = ttnn.all_gather(ttnn.rms_norm_pre_all_gather(x), dim=3, num_links=1)
        own = ttnn.rms_norm_post_all_gather(x, stats, epsilon=CONFIG.rms_norm_eps, weight=gain)
        return ttnn.experimental.all_gather_async(own, dim=3, topology=ttnn.Topology.Linear)

    def prefill(self, qkv, user):
        q, k, v = ttnn.experimental.nlp_create_qkv_heads(qkv, transpose_k_heads=False, **self.heads)
        q, k = (
            ttnn.experimental.rotary_embedding_llama(it, *self.angles, self.turn) for it in (q, k)
        )
        for cache, new in zip(self.caches, (k, v), strict=True):
            if self.pages:
                ttnn.experimental.paged_fill_cache(cache, new, self.pages, batch_idx=user)
            else:
                ttnn.fill_cache(cache, new, user)
        return ttnn.experimental.nlp_concat_heads(
            ttnn.transformer.scaled_dot_product_attention(q, k, v)
        )

    def decode(self, qkv, positions):
        width = qkv.shape[3]
        qkv = ttnn.reshape(qkv, (1, 1, len(LENGTHS), width), (1, 1, 32, width))
        q, k, v = ttnn.experimental.nlp_create_qkv_heads_decode(qkv, **self.heads)
        rows = [ttnn.unsqueeze_to_4D(ttnn.embedding(positions, it)) for it in self.angles]
        turning = [*(ttnn.transpose(it, 1, 2) for it in rows), self.turn]
        q, k = (
            ttnn.experimental.rotary_embedding_llama(it, *turning, is_decode_mode=True)
            for it in (q, k)
        )
        for cache, new in zip(self.caches, (k, v), strict=True):
            ttnn.experimental.paged_update_cache(
                cache, new, update_idxs_tensor=positions, page_table=self.pages
            )
        if self.pages:
            result = ttnn.transformer.paged_scaled_dot_product_attention_decode(
                q, *self.caches, cur_pos_tensor=positions, page_table_tensor=self.pages
            )
        else:
            result = ttnn.transformer.scaled_dot_product_attention_decode(
                q, *self.caches, cur_pos_tensor=positions
            )
        cores, strategy = ttnn.CoreGrid(x=len(LENGTHS), y=1), ttnn.ShardStrategy.HEIGHT
        by_user = ttnn.create_sharded_memory_config(result.padded_shape, cores, strategy)
        result = ttnn.to_memory_config(result, by_user)
        return ttnn.experimental.nlp_concat_heads_decode(result, num_heads=self.heads["num_heads"])


def assert_alike(actual, expected, given):
    """What the layer adds to its input, since the input alone would correlate well."""
    pair = torch.stack([(it - given).flatten().double() for it in (actual, expected)])
    assert torch.corrcoef(pair)[0, 1] >= 0.999
    assert (pair[0] - pair[1]).norm() / pair[1].norm() < 0.04


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "weights", "pages"),
    [(1, ttnn.bfloat16, False), (2, ttnn.bfloat16, False), (2, ttnn.bfloat8_b, True)],
)
@torch.no_grad()
def test_prefill_and_decode_match_transformers(devices, weights, pages):
    source = LlamaDecoderLayer(CONFIG, 0).eval()
    for parameter in source.parameters():  # large enough for sharp attention
        parameter.normal_(*((0, 0.12) if parameter.ndim == 2 else (1, 0.2)))
    inputs = torch.randn(len(LENGTHS), 32 + STEPS, WIDTH).bfloat16().float()
    angles = LlamaRotaryEmbedding(CONFIG)(inputs, torch.arange(32 + STEPS)[None])
    expected = source(inputs, position_embeddings=angles)

    mesh = mesh_of(1, devices)
    layer, whole = Layer(source, mesh, weights, pages), ttnn.ConcatMeshToTensor(mesh, dim=-1)
    for user, length in enumerate(LENGTHS):
        prompt = inputs[user, :32] * (torch.arange(32) < length)[:, None]
        result = layer(put(prompt[None, None], mesh, ttnn.bfloat16, -1), layer.prefill, user)
        actual = ttnn.to_torch(result, mesh_composer=whole)[0, 0, :length]
        assert_alike(actual, expected[user, :length], inputs[user, :length])

    users = range(len(LENGTHS))
    x = ttnn.allocate_tensor_on_device(
        [1, 1, 32, WIDTH // devices], ttnn.bfloat16, ttnn.TILE_LAYOUT, mesh
    )
    positions = put_integers(LENGTHS, mesh)
    for step in range(STEPS):
        places = torch.tensor(LENGTHS) + step
        rows = torch.nn.functional.pad(inputs[users, places], (0, 0, 0, 32 - len(users)))
        mapper = ttnn.ShardTensorToMesh(mesh, -1)
        host = put(rows[None, None], None, ttnn.bfloat16, mesh_mapper=mapper)
        ttnn.copy_host_to_device_tensor(host, x)
        ttnn.copy_host_to_device_tensor(put_integers(places, None), positions)
        if step == 0:
            result = layer(x, layer.decode, positions)
        else:
            if step == 1:
                trace = ttnn.begin_trace_capture(mesh, cq_id=0)
                result = layer(x, layer.decode, positions)
                ttnn.end_trace_capture(mesh, trace, cq_id=0)
            ttnn.execute_trace(mesh, trace, cq_id=0, blocking=False)
        actual = ttnn.to_torch(result, mesh_composer=whole)[0, 0, : len(users)]
        assert_alike(actual, expected[users, places], inputs[users, places])
