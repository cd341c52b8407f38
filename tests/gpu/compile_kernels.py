"""Compile every Triton kernel for compute capability 9.0, at its usual and its largest sizes."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tabgrove.neural.torch import entmax_triton
from tabgrove.node import triton_kernels as trees
from tabgrove.tabnet import triton_kernels as norms

FLOATS = ("momentum", "epsilon")
CASES = [
    *(
        (kernel, {"N": n, "COLUMNS": columns, "SQUARED": squared})
        for kernel in (entmax_triton.forward, entmax_triton.backward)
        for n, columns, squared in ((32, 64, True), (4096, 1, False))
    ),
    *(
        (kernel, {"DEPTH": depth, "ROWS": rows, "ALPHA": alpha} | ones)
        for kernel in (trees.forward, trees.backward_to_gates, trees.backward_to_leaves)
        # Triton makes a constant of any whole number that is 1.
        for depth, rows, alpha, ones in (
            (6, 64, 1.5, {"n_outputs": 1}),
            (10, 4, 1.0, {}),
            (1, 128, 2.0, {"n_rows": 1}),
        )
    ),
    *(
        (kernel, constants)
        for kernel in (norms.forward, norms.backward)
        for constants in ({"ROWS": 128}, {"ROWS": 16_384, "n_ghosts": 1})
    ),
]


def type_of(name):
    is_whole = name == "n" or name.startswith(("n_", "per_"))
    return "i32" if is_whole else "fp32" if name in FLOATS else "*fp32"


for kernel, constants in CASES:
    types = {x: "constexpr" if x in constants else type_of(x) for x in kernel.arg_names}
    triton.compile(ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32))
    print(kernel.__module__, kernel.__name__, constants)
