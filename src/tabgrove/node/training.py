"""Fitting one bag: encode, start, train by gradient, and keep the sparse form."""

import math
from collections.abc import Callable
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch

from tabgrove.arrays import Floats
from tabgrove.core.bagging import Job
from tabgrove.neural import loop
from tabgrove.neural.averaging import Averager, CheckpointAverage, MovingAverage
from tabgrove.neural.batches import Batch, Batches
from tabgrove.neural.devices import resolve_device, serial_torch
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.losses import Loss, loss_for
from tabgrove.neural.optimizers import QHAdam
from tabgrove.knobs import K
from tabgrove.node import start
from tabgrove.node.boosting import Boosting, boost
from tabgrove.node.layers import TreeStack
from tabgrove.node.recipe import Recipe
from tabgrove.node.sparse import SparseNODE

_BOOSTING_TIME_SHARE = 0.5
_FIRST_BATCH = 1024


def fit_member(recipe: Recipe, job: Job) -> SparseNODE:
    with serial_torch():
        return _Fit(recipe, job).run()


class _Fit:
    def __init__(self, recipe: Recipe, job: Job) -> None:
        self.recipe, self.job, self.loss = recipe, job, loss_for(job.task)
        self.rng, self.device = np.random.default_rng(job.seed), resolve_device(recipe.device)
        if job.previous is None:
            self.encoder = InputEncoder.fit(job.train, recipe.scaling)
        else:
            self.encoder = job.previous.encoder
        self.x = self.encoder.training_inputs(job.train, self.rng)
        self.x_valid = None if job.valid is None else self.encoder.transform_rows(job.valid)
        self.batches = Batches(
            Batch.of((self.x,), job.train, self.device),
            recipe.batch_size,
            self.rng,
            whole_queries=job.task.loss == "listwise",
        )
        self.effort: dict[str, Any] = dict(job.effort or {})

    def run(self) -> SparseNODE:
        import time; t0=time.thread_time()
        job, first_rows = self.job, self.x[self.rng.permutation(len(self.x))[:_FIRST_BATCH]]
        rows = Batch.of((self.x,), job.train, torch.device("cpu"))
        bias = self.loss.best_constant(rows, job.task.n_outputs).numpy()
        if job.previous is not None:
            stack = start.warm_start(self.recipe, job.previous)
        elif self.recipe.init == "random":
            stack = start.random_start(self.recipe, torch.from_numpy(first_rows), bias, self.rng)
        else:
            stack = self._boosted_start(rows, bias)

        t1=time.thread_time(); n=[0]
        def record(epoch: loop.Epoch) -> None:
            n[0]=epoch.number
            job.record("epoch", epoch.number, epoch.train_loss, epoch.score)

        most = self.effort.get("epochs", self.recipe.max_epochs)
        stopping = loop.Stopping(most, self.recipe.patience, job.deadline, K['gain'])
        self.effort["epochs"] = self._train(stack, self.batches, stopping, record)
        layers = start.to_sparse(stack, first_rows)
        l=layers[0]; self.effort['info']=[len(l.leaves),self.effort['epochs'],n[0],len(l.columns)/len(l.thresholds),self.effort.get('temperature',0),float(1/np.median(l.sharpness)),getattr(self,'tb',t1)-t0,t1-getattr(self,'tb',t1),time.thread_time()-t1]
        return SparseNODE(self.encoder, layers, stack.bias.numpy(), stack.scale, self.effort)

    def _boosted_start(self, rows: Batch, bias: Floats) -> TreeStack:
        recipe, job = self.recipe, self.job
        plan = Boosting(
            most_trees=self.effort.get("trees", recipe.n_trees * recipe.n_layers),
            fewest_trees=recipe.n_layers,
            depth=recipe.depth,
            rate=recipe.boosting_rate,
            penalty=K['pen'], n_bins=K['bins'], row_share=K['rows'], most_rows=K['mrows'], column_share=K['cols'], patience=K['bpat'],
        )
        trees = boost(
            rows, bias, self.loss, plan, x_valid=self.x_valid, score=job.score, rng=self.rng,
            deadline=job.deadline.share(_BOOSTING_TIME_SHARE),
            record=lambda n_trees, score: job.record("trees", n_trees, math.nan, score),
        )  # fmt: skip
        import time; self.tb=time.thread_time()

        def softened(temperature: float) -> TreeStack:
            return start.boosted_start(recipe, trees, temperature, self.x.shape[1], bias, self.rng)

        self.effort["trees"] = len(trees.leaves)
        if "temperature" not in self.effort:
            self.effort["temperature"] = self._best_temperature(softened)
        return softened(self.effort["temperature"])

    def _best_temperature(self, softened: Callable[[float], TreeStack]) -> float:
        if not K.get('trial') or self.x_valid is None: return K['tau']
        batches = list(islice(chain.from_iterable(repeat(self.batches)), K['trial']))
        best, best_score = 0.1, -math.inf
        for temperature in K.get('taus',(0.03,0.1,0.3)):
            scores: list[float] = []
            stopping = loop.Stopping(1, deadline=self.job.deadline)
            self._train(softened(temperature), batches, stopping, lambda e: scores.append(e.score))
            if not max(scores) > best_score:
                break
            best, best_score = temperature, max(scores)
        return best*K.get('sel',1)

    def _train(
        self, stack: TreeStack, batches: Any, stopping: loop.Stopping, callback: loop.Callback
    ) -> int:
        stack.to(self.device)
        stack.generator = torch.Generator(self.device).manual_seed(self.job.seed)
        optimizer=_optimizer(stack, self.recipe)
        def plateau(e):
            for g in optimizer.param_groups:
                g['lr']*=K['decay'] if e.number else 1
                if K['plateau'] and e.since_best and e.since_best%K['plateau']==0: g['lr']*=.4
        return loop.train(
            stack,
            batches,
            loss=self.loss,
            optimizer=optimizer,
            stopping=stopping,
            validate=self._validation(stack),
            averager=_averager(stack, self.recipe, len(batches)),
            callbacks=[callback,plateau],
        )

    def _validation(self, stack: TreeStack) -> Callable[[], float] | None:
        if self.x_valid is None:
            return None
        inputs = [torch.from_numpy(self.x_valid).to(self.device)]
        fused = self.recipe.fused and self.device.type == "cpu"  # the twin needs far more memory
        size = max(self.recipe.batch_size, 2048 if fused else 1)
        return lambda: self.job.score(loop.forward_in_chunks(stack, inputs, size))


def _optimizer(stack: TreeStack, recipe: Recipe) -> QHAdam:
    multiples = {"logits": K['lr_s']*100, "log_temperatures": K['lr_t']*100, "thresholds": K['lr_b']*100, "leaves": K['lr_r']*100}
    groups = [
        {
            "params": [getattr(layer, name) for layer in stack.layers],
            "lr": recipe.learning_rate * (multiple if recipe.init == "boosted" or K.get("rmult") else 1),
        }
        for name, multiple in multiples.items()
    ]
    if recipe.optimizer == "qhadam":
        return QHAdam(groups, nus=(0.7, 1.0), betas=(0.95, 0.998), fused=recipe.fused)
    return QHAdam(groups, fused=recipe.fused)


def _averager(stack: TreeStack, recipe: Recipe, steps_per_epoch: int) -> Averager:
    if recipe.averaging == "ema":
        return MovingAverage(stack, max(K['ema'],1-1/(K['emaep']*steps_per_epoch)) if K['emaep'] else K['ema'])
    return CheckpointAverage(stack) if recipe.averaging == "checkpoints" else Averager(stack)
