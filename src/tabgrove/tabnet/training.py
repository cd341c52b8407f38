"""Fitting one bag."""

from dataclasses import dataclass, replace

from tabgrove.arrays import Ints
from tabgrove.errors import needing
from tabgrove.fitting.jobs import BagJob
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.fitting import train_bag
from tabgrove.neural.loop import Learner
from tabgrove.tabnet.model import Network, TabNetModel
from tabgrove.tabnet.recipe import WITHOUT_STATISTICS, Recipe
from tabgrove.tabnet.steps import TabNetLearner


@dataclass(frozen=True)
class Trainer:
    recipe: Recipe
    entries: Ints  # each original column's mask entry
    lambda_sparse: float
    pretrained: TabNetModel | None

    def __call__(self, job: BagJob[TabNetModel]) -> TabNetModel:
        earlier = job.previous or self.pretrained
        rows = BagRows.of(self.recipe, job, earlier.encoder if earlier else None)
        start = job.previous.network if job.previous else self._with_new_head(rows)
        weights, epochs = train_bag(self.recipe, self._learner(rows, start), rows, job)
        network = Network.of(start.lookups, start.design, weights)
        return TabNetModel(rows.encoder, network, {"epochs": epochs})

    def _with_new_head(self, rows: BagRows) -> Network:
        if self.pretrained:
            body = self.pretrained.network
        else:
            inputs, layout = rows.train.inputs, rows.sample.table.layout
            body = self.recipe.new_body(rows.encoder, inputs, layout, self.entries, rows.rng)
        weights = {name: array for name, array in body.arrays.items() if name.startswith("body.")}
        head = self.recipe.new_head(rows.best_constant(), body.design.n_d, rows.rng)
        return replace(body, arrays=weights | head)

    def _learner(self, rows: BagRows, start: Network) -> Learner:
        if self.recipe.can_train_in_kernels(rows.shuffler.n_rows):
            return TabNetLearner(self.recipe, rows, start, self.lambda_sparse)
        with needing("torch", WITHOUT_STATISTICS):
            from tabgrove.tabnet.autograd import torch_learner

        return torch_learner(self.recipe, rows, start, self.lambda_sparse)
