"""The attention of a fitted transformer, in the user's own columns."""

from functools import partial
from typing import NamedTuple

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.model.bags import in_chunks
from tabgrove.rules import whole
from tabgrove.runtime.memory import require_memory
from tabgrove.table.table import Table
from tabgrove.tabpet.model import TabPETModel


class AttentionMaps(NamedTuple):
    weights: Floats  # [rows, heads, queries, tokens]; each query's weights sum to 1
    queries: list[str]
    tokens: list[str]


def attention_maps(model: TabPETModel, table: Table, names: list[str], block: int) -> AttentionMaps:
    design = model.design
    tokens = ["CLS"] * design.has_cls + [names[column] for column in design.token_columns]
    if not tokens:
        raise InputError("TabTransformer attends between categories, and this table has none.")
    if not whole(-design.n_blocks, design.n_blocks - 1).accepts(block):
        raise InputError(f"block must be from 0 to {design.n_blocks - 1}; got {block!r}.")
    only_cls = design.backbone == "ft-transformer" and block in (-1, design.n_blocks - 1)
    queries = tokens[:1] if only_cls else tokens
    size = 8 * len(table) * design.n_heads * len(queries) * len(tokens)
    require_memory(size, "Attention maps of these rows", "Give fewer at a time.")
    return AttentionMaps(in_chunks(partial(model.attention, block=block), table), queries, tokens)
