"""The tree builder: depth first, on binned features, for classes or for vectors of targets.

Gini impurity is the squared error of one-hot targets, so one score serves both. If the right side
has the weight `w` of the node's `W`, and its centred targets sum to `r`, a split gains
`|r|² W / (w (W - w))`.

Full trees spend their time in small nodes, so nothing here costs in proportion to all bins or all
classes: only the bins that occur are swept and cleared, and classes are renumbered in each node.
Bin 0 is never counted, as the totals imply it. That makes sparse and mostly blank features cheap.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import dot, fma, lowest_bit, splat, take_flags, tiles

_WIDE = 8  # lanes for classes or outputs
_WEIGHT, _TARGET, _COUNT = 0, 1, 2  # the lanes of a row's or a bin's head
_CONSTANT, _NO_SPLIT = -2, -1
U: Any = np.uintp  # an unsigned index spares Numba's check for a negative one
S: Any = np.int64
B: Any = np.uint8
S32: Any = np.int32
F: Any = np.float32


class Features(NamedTuple):
    """A dense feature's bin is `cells[feature * stride + row * row_step + position]`."""

    cells: Array  # uint8
    stride: int
    row_step: int
    positions: Ints  # uint32: where each window of a row starts; [0] for a table
    candidates: Ints  # int32: the features to draw from; one listed twice is drawn twice as often
    first_sparse: int  # features from here on are compressed columns
    column_starts: Ints  # int64
    column_rows: Ints  # uint32, rising within a column
    column_bins: Array  # uint8, never 0


class TreeTargets(NamedTuple):
    order: Ints  # uint32: all rows, sorted by class
    labels: Ints  # uint32 [rows]: the class, or for vectors the row itself
    vectors: Floats  # float32 [rows, outputs]; [0, classes] for classes
    weight: Floats  # float32


class Limits(NamedTuple):
    max_features: int
    random_cuts: bool
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    positions_per_row: int


class GrownTrees(NamedTuple):
    """A child below 0 is the leaf `~child`. With classes, the first leaves are the pure ones,
    which need no entry in `values`."""

    roots: Ints  # int32 [trees]
    splits: Ints  # int32 [splits, 3]: feature << 8 | first bin on the right, left, right
    values: Floats  # float32 [leaves, outputs]
    gains: Floats  # float64, by feature


class Work(NamedTuple):
    """One thread's buffers. `address`, `label` and `weight` are partitioned as the tree grows."""

    address: Ints
    label: Ints
    weight: Floats
    spare_address: Ints
    spare_label: Ints
    spare_weight: Floats
    heads: Floats  # [rows of the node, 4]
    local_class: Ints
    centred: Floats  # several outputs of the node's rows, padded to whole tiles
    found_at: Ints  # the node's rows whose bin is not 0,
    found_bins: Array  # and those bins
    place: Ints  # where each row of a sparse table is in the node, if it is
    classes: Ints  # the node's classes
    sums: Floats  # float64: their weights, or the outputs' means
    totals: Floats
    right: Floats
    bin_heads: Floats  # these three are all zero between features
    bin_targets: Floats
    bin_flags: Array
    features: Ints  # those known to be constant in the node come first
    stack: Ints
    random: Array

    @classmethod
    def allocate(cls, features: Features, targets: TreeTargets, limits: Limits) -> Self:
        n, n_outputs = len(targets.order) * limits.positions_per_row + 1, targets.vectors.shape[1]
        width = -(-n_outputs // _WIDE) * _WIDE
        heads = np.zeros((n, 4), F)
        heads[:, _COUNT] = 1
        return cls(
            address=np.empty(n, np.uint32),
            label=np.empty(n, np.uint32),
            weight=np.empty(n, F),
            spare_address=np.empty(n, np.uint32),
            spare_label=np.empty(n, np.uint32),
            spare_weight=np.empty(n, F),
            heads=heads,
            local_class=np.empty(n, np.uint32),
            centred=np.zeros(n * width * (len(targets.vectors) > 0 and n_outputs > 1), F),
            found_at=np.empty(n, np.uint32),
            found_bins=np.empty(n, np.uint8),
            place=np.zeros(n * (len(features.column_rows) > 0), np.uint32),
            classes=np.empty(width, np.uint32),
            sums=np.empty(width),
            totals=np.zeros(width, F),
            right=np.zeros(width, F),
            bin_heads=np.zeros((256, 4), F),
            bin_targets=np.zeros(256 * width, F),
            bin_flags=np.zeros(256, np.uint8),
            features=np.empty_like(features.candidates),
            stack=np.empty((n, 5), np.int64),
            random=np.zeros(1, np.uint64),
        )


class _Node(NamedTuple):
    start: int
    size: int
    weight: float
    impurity: float
    n_classes: int  # that occur in it; 0 for vectors
    n_tiles: int  # 0 where one number describes a row's target: one output, or two classes


@bare_kernel
def grow_trees(
    features: Features,
    targets: TreeTargets,
    limits: Limits,
    counts: Array,  # uint8 [trees, rows]: how often each tree draws each row; never all 0
    seeds: Array,  # uint64 [trees]
    leaf_levels: Floats,  # [trees]: the quantile that a tree's leaves hold; below 0 for the mean
    work: Work,
    trees: GrownTrees,
) -> tuple[int, int]:
    """Fill `trees`, and return how many splits and values it now has."""
    n_splits = n_values = 0
    n_pure = 0 if len(targets.vectors) else targets.vectors.shape[1]
    for tree in range(len(seeds)):
        work.random[0] = seeds[tree]
        for i in range(len(work.features)):
            work.features[i] = features.candidates[i]
        size = _draw_instances(features, targets, limits.positions_per_row, counts[tree], work)
        _push(work.stack[0], 0, size, 0, 0, -1)
        top = 1
        while top:
            top -= 1
            entry = work.stack[top]
            start, size, depth, n_constant, link = entry[0], entry[1], entry[2], entry[3], entry[4]
            if n_pure and work.label[U(start)] == work.label[U(start + size - 1)]:
                _attach(trees, tree, link, ~S(work.label[U(start)]))
                continue
            if n_pure:
                node = _describe_classes(work, start, size)
            else:
                node = _describe_vectors(work, targets.vectors, start, size)
            feature, cut, gain = -1, 0, 0.0
            if node.impurity > 0 and size >= limits.min_samples_split and depth < limits.max_depth:
                feature, cut, gain, n_constant = _search(features, limits, work, node, n_constant)
            if feature < 0:
                _fill_leaf(work, targets.vectors, node, leaf_levels[tree], trees.values[n_values])
                _attach(trees, tree, link, ~(n_pure + n_values))
                n_values += 1
                continue
            n_left, highest_left = _partition(features, work, node, feature, cut)
            if not limits.random_cuts:  # midway across the gap; a bin right on it goes either way
                cut = (highest_left + cut + 1 + _random_below(work, 2)) // 2
            trees.splits[n_splits, 0] = feature << 8 | cut
            trees.gains[feature] += gain
            _attach(trees, tree, link, n_splits)
            below, link = depth + 1, 2 * n_splits
            _push(work.stack[top], start + n_left, size - n_left, below, n_constant, link + 1)
            _push(work.stack[top + 1], start, n_left, below, n_constant, link)
            top, n_splits = top + 2, n_splits + 1
    return n_splits, n_values


@helper
def _push(entry: Ints, start: int, size: int, depth: int, n_constant: int, link: int) -> None:
    entry[0], entry[1], entry[2], entry[3], entry[4] = start, size, depth, n_constant, link


@helper
def _attach(trees: GrownTrees, tree: int, link: int, child: int) -> None:
    if link < 0:
        trees.roots[tree] = child
    else:
        trees.splits[U(link >> 1), U(1 + (link & 1))] = child


@helper
def _random_below(work: Work, bound: int) -> int:
    """The high half of a 64-bit linear congruential generator, with Knuth's constants."""
    work.random[0] = work.random[0] * U(6364136223846793005) + U(1442695040888963407)
    return S((work.random[0] >> U(32)) * U(bound) >> U(32))


@helper
def _draw_instances(
    features: Features, targets: TreeTargets, per_row: int, counts: Array, work: Work
) -> int:
    """A drawn row's multiplicity is a weight. Its windows are spread evenly, from a random one."""
    n_positions, size = len(features.positions), 0
    for row in targets.order:
        if n_positions > 1 and counts[row] == 0:
            continue
        for i in range(per_row):
            position = i
            if per_row < n_positions:
                position = (i * n_positions + _random_below(work, n_positions)) // per_row
            work.address[U(size)] = row * features.row_step + features.positions[U(position)]
            work.label[U(size)] = targets.labels[row]
            work.weight[U(size)] = targets.weight[row] * counts[row]
            size += counts[row] > 0
    return size


@helper
def _describe_classes(work: Work, start: int, size: int) -> _Node:
    """Rows stay sorted by class, so a running sum gives each class's weight."""
    last, previous, weight = 0, work.label[U(start)], 0.0
    for i in range(size):
        label = work.label[U(start + i)]
        last += label != previous
        previous = label
        weight += work.weight[U(start + i)]
        work.heads[i, _WEIGHT] = work.weight[U(start + i)]
        work.local_class[i], work.classes[U(last)], work.sums[U(last)] = last, label, weight
    for k in range(last, 0, -1):
        work.sums[U(k)] -= work.sums[U(k - 1)]
    if last == 1:
        share = F(work.sums[1] / weight)
        for i in range(size):
            work.heads[i, _TARGET] = work.heads[i, _WEIGHT] * (F(work.local_class[i]) - share)
        return _Node(start, size, weight, 2 * work.sums[0] * work.sums[1] / weight, 2, 0)
    n_tiles, squares = last // _WIDE + 1, 0.0
    totals = tiles(work.totals, _WIDE)
    totals[n_tiles - 1] = splat(totals, 0)
    for k in range(last + 1):
        work.totals[k] = work.sums[k]
        squares += work.sums[k] ** 2
    return _Node(start, size, weight, weight - squares / weight, last + 1, n_tiles)


@helper
def _describe_vectors(work: Work, vectors: Floats, start: int, size: int) -> _Node:
    """Centre in float64, or float32 sums would lose a small node's differences."""
    n_outputs, width = vectors.shape[1], len(work.totals)
    weight = impurity = 0.0
    for output in range(n_outputs):
        first = np.float64(vectors[work.label[U(start)], output])
        weight = total = squares = 0.0
        for i in range(size):
            own = work.weight[U(start + i)]
            shifted = vectors[work.label[U(start + i)], output] - first
            weight, total = weight + own, total + own * shifted
            squares += own * shifted * shifted
        mean = work.sums[output] = first + total / weight
        impurity += squares - total * total / weight
        for i in range(size):
            own = work.heads[i, _WEIGHT] = work.weight[U(start + i)]
            centred = own * (vectors[work.label[U(start + i)], output] - mean)
            if n_outputs == 1:
                work.heads[i, _TARGET] = centred
            else:
                work.centred[U(i * width + output)] = centred
    return _Node(start, size, weight, impurity, 0, width // _WIDE if n_outputs > 1 else 0)


@helper
def _search(
    features: Features, limits: Limits, work: Work, node: _Node, n_constant: int
) -> tuple[int, int, float, int]:
    """The best feature (or -1), its first bin on the right, its gain, and the constants so far.

    As in scikit-learn, a constant feature uses up a draw, and drawing goes on until one splits.
    """
    best, best_feature, best_cut, best_gain = _NO_SPLIT, -1, 0, 0.0
    if node.size < 2 * limits.min_samples_leaf:
        return best_feature, best_cut, best_gain, n_constant
    for i in range(node.size if len(work.place) else 0):
        work.place[work.address[U(node.start + i)]] = i
    end, undrawn_constants, draws = len(work.features), n_constant, 0
    while n_constant < end and (draws < limits.max_features or best_feature < 0):
        draws += 1
        if draws > limits.max_features:
            undrawn_constants = 0
        pick = n_constant + _random_below(work, end - n_constant + undrawn_constants)
        if pick >= end:
            undrawn_constants -= 1
            continue
        feature = work.features[U(pick)]
        found = _try_feature(features, limits, work, node, feature)
        if found == _CONSTANT:
            moved_to, n_constant = n_constant, n_constant + 1
        else:
            moved_to = end = end - 1
        work.features[U(pick)], work.features[U(moved_to)] = work.features[U(moved_to)], feature
        if found >> 8 > best >> 8:
            best, best_feature, best_cut = found, feature, found & 255
            best_gain = S32(found >> 8).view(F) * node.weight
            best_gain *= 2 if node.n_classes == 2 else 1  # only one of the two was summed
            if best_gain >= 0.999999 * node.impurity:
                break
    return best_feature, best_cut, best_gain, n_constant


@helper
def _try_feature(features: Features, limits: Limits, work: Work, node: _Node, feature: int) -> int:
    """The bits of the best gain above its bin, so that one integer maximum finds both."""
    n_found = _gather(features, work, node, feature)
    if n_found == 0:
        return _CONSTANT
    if limits.random_cuts:
        return _try_random_cut(work, node, n_found, limits.min_samples_leaf)
    _count_bins(work, node, n_found)
    return _sweep(work, node, limits.min_samples_leaf)


@helper
def _gather(features: Features, work: Work, node: _Node, feature: int) -> int:
    n_found = U(0)
    if feature < features.first_sparse:
        base = U(feature * features.stride)
        for i in range(node.size):
            found = features.cells[base + work.address[U(node.start + i)]]
            work.found_at[n_found], work.found_bins[n_found] = i, found
            n_found += U(found != 0)
        return S(n_found)
    first = features.column_starts[U(feature - features.first_sparse)]
    end = features.column_starts[U(feature - features.first_sparse + 1)]
    if end - first > 16 * node.size:
        for i in range(node.size):
            row, at, span = work.address[U(node.start + i)], first, end - first
            while span > 1:
                at += (span >> 1) * (features.column_rows[U(at + (span >> 1))] <= row)
                span -= span >> 1
            work.found_at[n_found], work.found_bins[n_found] = i, features.column_bins[U(at)]
            n_found += U(features.column_rows[U(at)] == row)
    else:
        for at in range(first, end):
            row = features.column_rows[U(at)]
            i = min(work.place[row], node.size - 1)  # stale for a row outside the node
            work.found_at[n_found], work.found_bins[n_found] = i, features.column_bins[U(at)]
            n_found += U(work.address[U(node.start + i)] == row)
    return S(n_found)


@helper
def _try_random_cut(work: Work, node: _Node, n_found: int, min_leaf: int) -> int:
    """One cut needs no histogram."""
    low, high = B(255 if n_found == node.size else 0), B(0)
    for j in range(n_found):
        low, high = min(low, work.found_bins[j]), max(high, work.found_bins[j])
    if low == high:
        return _CONSTANT
    cut, n_right = low + 1 + _random_below(work, high - low), U(0)
    for j in range(n_found):
        work.found_at[n_right] = work.found_at[j]
        n_right += U(work.found_bins[j] >= cut)
    if min(S(n_right), node.size - S(n_right)) < min_leaf:
        return _NO_SPLIT
    right, totals = tiles(work.right, _WIDE), tiles(work.totals, _WIDE)
    weight = target = F(0)
    if node.n_classes > 2:
        for tile in range(node.n_tiles):
            right[tile] = splat(right, 0)
        for j in range(n_right):
            weight += work.heads[work.found_at[j], _WEIGHT]
            work.right[work.local_class[work.found_at[j]]] += work.heads[work.found_at[j], _WEIGHT]
    else:
        for j in range(n_right):
            weight += work.heads[work.found_at[j], _WEIGHT]
            target += work.heads[work.found_at[j], _TARGET]
        centred = tiles(work.centred, _WIDE)
        for tile in range(node.n_tiles):
            total = splat(right, 0)
            for j in range(n_right):
                total += centred[work.found_at[j] * node.n_tiles + tile]
            right[tile] = total
    squares = target * target
    for tile in range(node.n_tiles):
        moved = fma(totals[tile], -weight / F(node.weight), right[tile])
        squares += dot(moved, moved)
    return _scored(squares, weight, F(node.weight), cut)


@helper
def _scored(squares: float, weight: float, whole: float, cut: int) -> int:
    gain = F(squares / (weight * max(whole - weight, F(1e-7) * whole)))
    return S(gain.view(np.int32)) << 8 | S(cut)


@helper
def _count_bins(work: Work, node: _Node, n_found: int) -> None:
    heads, bin_heads = tiles(work.heads, 4), tiles(work.bin_heads, 4)
    if node.n_classes > 2:
        width = U(node.n_tiles * _WIDE)
        for j in range(n_found):
            i, found = work.found_at[j], work.found_bins[j]
            bin_heads[found] += heads[i]
            work.bin_flags[U(255 - found)] = 1
            work.bin_targets[found * width + work.local_class[i]] += work.heads[i, _WEIGHT]
        return
    for j in range(n_found):
        bin_heads[work.found_bins[j]] += heads[work.found_at[j]]
        work.bin_flags[U(255 - work.found_bins[j])] = 1
    centred, bin_targets = tiles(work.centred, _WIDE), tiles(work.bin_targets, _WIDE)
    for tile in range(node.n_tiles):
        for j in range(n_found):
            into = work.found_bins[j] * node.n_tiles + tile
            bin_targets[into] += centred[work.found_at[j] * node.n_tiles + tile]


@helper
def _sweep(work: Work, node: _Node, min_leaf: int) -> int:
    """Move the bins that occur to the right side, from the highest, and clear them."""
    bin_heads, bin_targets = tiles(work.bin_heads, 4), tiles(work.bin_targets, _WIDE)
    right, totals = tiles(work.right, _WIDE), tiles(work.totals, _WIDE)
    zero, whole = splat(right, 0), F(node.weight)
    for tile in range(node.n_tiles):
        right[tile] = zero
    best, n_bins, count, weight, target = _NO_SPLIT, 0, 0, F(0), F(0)
    for word in range(4):
        flags = take_flags(work.bin_flags, 64 * word)
        while flags:
            found = U(255 - 64 * word - lowest_bit(flags))
            flags &= flags - 1
            n_bins += 1
            weight += work.bin_heads[found, _WEIGHT]
            target += work.bin_heads[found, _TARGET]
            count += S32(work.bin_heads[found, _COUNT])
            bin_heads[found] = splat(bin_heads, 0)
            squares = target * target
            if node.n_tiles:
                lanes, share = zero, -weight / whole
                for tile in range(node.n_tiles):
                    at = S(found) * node.n_tiles + tile
                    right[tile] = moved = right[tile] + bin_targets[at]
                    bin_targets[at] = zero
                    centred = fma(totals[tile], share, moved)
                    lanes = fma(centred, centred, lanes)
                squares = dot(lanes, splat(right, 1))
            scored = _scored(squares, weight, whole, found)
            best = max(best, scored if min(count, node.size - count) >= min_leaf else _NO_SPLIT)
    return _CONSTANT if n_bins == 1 and count == node.size else best


@helper
def _partition(
    features: Features, work: Work, node: _Node, feature: int, cut: int
) -> tuple[int, int]:
    """Stable and without branches. Returns the size of the left side, and its highest bin."""
    if feature < features.first_sparse:
        base = U(feature * features.stride)
        for i in range(node.size):
            work.local_class[i] = features.cells[base + work.address[U(node.start + i)]]
    else:
        for i in range(node.size):
            work.local_class[i] = 0
        for j in range(_gather(features, work, node, feature)):
            work.local_class[work.found_at[j]] = work.found_bins[j]
    bins, left, right, highest = work.local_class, U(node.start), U(0), 0
    for i in range(node.size):
        at, is_left = U(node.start + i), bins[i] < cut
        highest = max(highest, bins[i] * is_left)
        work.address[left] = work.spare_address[right] = work.address[at]
        work.label[left] = work.spare_label[right] = work.label[at]
        work.weight[left] = work.spare_weight[right] = work.weight[at]
        left, right = left + U(is_left), right + U(not is_left)
    for j in range(right):
        work.address[left + U(j)] = work.spare_address[j]
        work.label[left + U(j)] = work.spare_label[j]
        work.weight[left + U(j)] = work.spare_weight[j]
    return node.size - S(right), highest


@helper
def _fill_leaf(work: Work, vectors: Floats, node: _Node, level: float, leaf: Floats) -> None:
    for output in range(len(leaf)):
        leaf[output] = 0 if node.n_classes else work.sums[output]
        if level >= 0 and node.impurity > 0:
            leaf[output] = _quantile(work, vectors[:, output], node, level)
    for k in range(node.n_classes):
        leaf[work.classes[k]] = work.sums[k] / node.weight


@helper
def _quantile(work: Work, values: Floats, node: _Node, level: float) -> float:
    """The weighted quantile of the node's values, by narrowing a range round random pivots."""
    low, high = -np.inf, np.inf  # the answer is above `low`, and at most `high`
    while True:
        n_inside = 0
        for i in range(node.start, node.start + node.size):
            work.spare_weight[n_inside] = value = values[work.label[i]]
            n_inside += low < value < high
        if n_inside == 0:
            return high if high < np.inf else low
        pivot, weight = work.spare_weight[_random_below(work, n_inside)], 0.0
        for i in range(node.start, node.start + node.size):
            weight += work.weight[i] * (values[work.label[i]] <= pivot)
        low, high = (low, pivot) if weight >= level * node.weight else (pivot, high)
