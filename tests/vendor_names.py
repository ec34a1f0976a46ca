"""The manual's lists of vendors' names, from the code. Run this file to write them into docs/.

A list lies between the lines `<!-- list: NAME -->` and `<!-- end of list -->`.
"""

import re
import textwrap
from pathlib import Path

import tilecast.compat

tilecast.compat.install()

import pybuda  # noqa: E402
import torch  # noqa: E402
import ttnn  # noqa: E402

from tilecast.compat.ttnn import submodules  # noqa: E402

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
BLOCK = re.compile(r"(<!-- list: (.+?) -->\n).*?(<!-- end of list -->)", re.DOTALL)
TTNN_AREAS = {
    "types": "types tensor",
    "memory": "memory cores",
    "devices": "device system",
    "tuning": "tuning",
    "for tests": "config golden",
    "transfers and files": "transfers files",
    "meshes": "distributed collectives",
    "traces": "traces",
    "creation": "creation randomness",
    "storage": "storage",
    "of one tensor": "unary activations",
    "of two or three": "binary",
    "complex and quantised": "complex_numbers quantisation",
    "along dimensions": "reductions softmaxes",
    "movement": "movement indexing",
    "layers": "products caches experts",
    "norms": "norms group_norms spread_norms",
    "images": "convolution conv_weights pooling resampling",
    "moreh": "moreh",
}
TTNN_MODULES = "transformer experimental model_preprocessing comparison config_serialization"


def quoted(names):
    return " ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))


def table(heading, rows):
    lines = [heading, ("---", "---"), *((title, quoted(names)) for title, names in rows.items())]
    return "".join(f"| {left} | {right} |\n" for left, right in lines)


def members(instance):
    return [name for name in dir(instance) if name[0] != "_"]


def ttnn_names():
    areas = {
        area: {name for module in modules.split() for name in getattr(ttnn, module).__all__}
        for area, modules in TTNN_AREAS.items()
    }
    areas["for tests"] |= {"pearson_correlation_coefficient"}
    assert set(ttnn.__all__) == set().union(*areas.values()), "a module is in no area"
    return table(("area", "names in `ttnn`"), areas)


def ttnn_modules():
    own = {name: getattr(ttnn, name).__all__ for name in TTNN_MODULES.split()}
    own |= {name: names for name, names in submodules.OWN_NAMES.items() if name[0] != "_"}
    own["device"] = ttnn.device.OWN_NAMES
    return table(("module", "names in it"), {f"`ttnn.{name}`": own[name] for name in sorted(own)})


def ttnn_members():
    instances = {"`ttnn.Tensor`": ttnn.zeros([1]), "`ttnn.MeshDevice`": ttnn.MeshDevice((1, 1))}
    return table(("class", "members"), {name: members(x) for name, x in instances.items()})


def pybuda_ops():
    ops = (
        name for name, value in vars(pybuda.op).items() if getattr(value, "__name__", "") == "op"
    )
    return textwrap.fill(quoted(ops), 100) + "\n"


def pybuda_members():
    module, tensor = pybuda.PyBudaModule("module"), pybuda.Tensor.create_from_torch(torch.ones(1))
    rows = {"`pybuda.PyBudaModule`": members(module), "`pybuda.Tensor`": members(tensor)}
    return table(("class", "members"), rows)


LISTS = {
    "pybuda ops": pybuda_ops,
    "pybuda members": pybuda_members,
    "ttnn names": ttnn_names,
    "ttnn modules": ttnn_modules,
    "ttnn members": ttnn_members,
}


def up_to_date(text):
    return BLOCK.sub(lambda block: f"{block[1]}\n{LISTS[block[2]]()}\n{block[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(up_to_date(page.read_text(encoding="utf-8")), "utf-8", newline="\n")
