"""Train a network with your own loss, optimiser, schedule, metrics and callback."""

from functools import partial

import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from tabgrove import EpochReport, TabNetClassifier


def focal_loss(logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    surprise = torch.nn.functional.cross_entropy(logits, y, reduction="none")
    return (1 - (-surprise).exp()) ** 2 * surprise


def is_good_enough(report: EpochReport) -> bool:
    return report.metrics["val_roc_auc"] > 0.995


X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
model = TabNetClassifier(
    loss_fn=focal_loss,
    optimizer=partial(torch.optim.RMSprop, momentum=0.5),
    lr_schedule="cosine",
    steps_per_epoch=10,
    max_epochs=20,
    metrics=["roc_auc", "accuracy"],
    callbacks=[is_good_enough],
    scaling="standard",
    n_bags=1,
    random_state=0,
).fit(X, y)
print(model.history_[["step", "learning_rate", "val_roc_auc", "val_accuracy"]])
score = model.score(X_test, y_test)
print(score)
