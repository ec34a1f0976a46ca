"""A partition in words: its collectives, their traffic, and the weights of each column."""

from collections.abc import Iterator, Sequence

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.ops.collectives import AllReduce, Collective
from tilecast.ir.sizes import evaluate
from tilecast.passes.lowering.recipes import extract_recipes
from tilecast.passes.sharding.devices import one_column
from tilecast.passes.sharding.partition import Partition


def collectives_in(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Collective)]


def describe_collectives(partition: Partition) -> Iterator[str]:
    collectives = collectives_in(partition.graph)
    sums = sum(isinstance(node.op, AllReduce) for node in collectives)
    traffic = sum(node.result.type.nbytes for node in collectives)
    yield f"all-reduces: {sums}, all-gathers: {len(collectives) - sums}"
    yield f"traffic: each device receives results of {traffic} bytes in a call"
    for node in collectives:
        shares = " + ".join(str(len(span)) for span in partition.cut_of[node].spans)
        place = f"  # {node.origin}" if str(node.origin) else ""
        yield f"{node.op.name} -> {node.result.type}, from shares of {shares}{place}"


def column_recipes(partition: Partition, column: int) -> list[Graph]:
    """The weights that one column holds, before a back end packs them."""
    sent: list[Value] = []

    def received(node: Node, own: Sequence[Value]) -> Value:
        sent.extend(own)
        return ops.Input("received", node.result.dtype, node.result.shape)()

    graph = one_column(partition, column, received)
    whole = Graph((), (*graph.outputs, *sent))
    inputs = (node.result for node in whole.nodes if isinstance(node.op, ops.Input))
    return list(extract_recipes(Graph(tuple(inputs), whole.outputs))[1].values())


def column_bytes(partition: Partition, column: int) -> int:
    return sum(evaluate(it.outputs[0].type.nbytes, {}) for it in column_recipes(partition, column))
