"""Drawing where TabNet looks."""

from tabgrove.drawing import Axes, axes, heat, largest
from tabgrove.tabnet.views import Masks


def draw_masks(masks: Masks, ax: Axes | None) -> Axes:
    mean = masks.steps.mean(axis=0).T
    ax, kept, names = axes(ax), largest(mean.sum(axis=1)), masks.aggregate.columns
    heat(ax, mean[kept], [names[i] for i in kept], range(1, mean.shape[1] + 1))
    ax.set_xlabel("step (darker gets more of the mask)")
    return ax
