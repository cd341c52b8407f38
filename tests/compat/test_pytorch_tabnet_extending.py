"""What scripts import from pytorch-tabnet and override in it, beside that library itself."""

import json
from importlib import import_module

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tabgrove import InputError
from tabgrove.compat.pytorch_tabnet import _files
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.torch_learner import load_arrays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(256, 2)), RNG.integers(0, 4, 256), RNG.normal(size=256)].astype("f")
Y = np.array(["no", "yes"])[(X[:, 0] + (X[:, 2] == 1) > 0.2).astype(int)]
CATEGORY = {"cat_idxs": [2], "cat_dims": [4], "cat_emb_dim": [3]}
FIT = {"batch_size": 64, "virtual_batch_size": 32, "max_epochs": 3}


class Library:
    def __init__(self, package):
        self.package = package

    def __getattr__(self, module):
        return import_module(f"{self.package}.{module}")


OURS, THEIRS = Library("tabgrove.compat.pytorch_tabnet"), Library("pytorch_tabnet")


@pytest.fixture(autouse=True)
def _one_thread():
    with serial_torch():
        yield


@pytest.fixture(params=[OURS, THEIRS], ids=["ours", "theirs"])
def library(request):
    """A test that takes this is a script, and must pass on both."""
    return request.param


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_the_cpu(library):
    model = library.tab_model.TabNetClassifier(device_name="cuda", verbose=0)
    assert model.device == torch.device("cpu")
    model.fit(X, Y, **FIT)
    assert set(model.predict(X)) <= {"no", "yes"}


@pytest.mark.parametrize(("eval_set", "rates"), [([], [0.02] * 3), ([(X, Y)], [0.02, 2e-3, 2e-4])])
def test_an_epochs_scheduler_steps_only_with_an_eval_set(library, eval_set, rates):
    scheduler = {"scheduler_fn": torch.optim.lr_scheduler.StepLR}
    model = library.tab_model.TabNetClassifier(**scheduler, scheduler_params={"step_size": 1})
    model.fit(X, Y, list(eval_set), **FIT)
    assert model.history["lr"] == pytest.approx(rates)


def test_overrides_are_called(library):
    seen = []

    class Own(library.tab_model.TabNetClassifier):
        def __post_init__(self):
            super().__post_init__()
            self._default_loss = lambda logits, y: 7 + 0 * logits.sum()

        def _set_optimizer(self):
            self._optimizer = torch.optim.SGD(self.network.parameters(), lr=0.125)

        def _train_batch(self, X, y):
            output, m_loss = self.network(X)
            seen.append((output.shape, m_loss.shape, m_loss.item() < 0))
            return super()._train_batch(X, y)

        def weight_updater(self, weights):
            seen.append(weights)
            return 0

        def stack_batches(self, list_y_true, list_y_score):
            y_true, _ = super().stack_batches(list_y_true, list_y_score)
            return y_true, np.eye(2)[y_true]

        def predict_func(self, outputs):
            return outputs.shape

    model = Own(lambda_sparse=0, verbose=0)
    model.fit(X, Y, [(X, Y)], weights=1, **FIT)
    assert seen == [1] + [((64, 2), (), True)] * 12
    assert (model.history["loss"], model.history["lr"]) == ([7] * 3, [0.125] * 3)
    assert model.history[model.early_stopping_metric] == [1] * 3
    assert model.predict(X) == (256, 2)
    assert model.target_mapper == {"no": 0, "yes": 1}


def test_a_model_for_a_new_task_can_be_built_on_the_base(library):
    class Counts(library.abstract_model.TabModel):
        def __post_init__(self):
            super().__post_init__()
            self._default_loss, self._default_metric = torch.nn.PoissonNLLLoss(), "mae"

        def update_fit_params(self, X_train, y_train, eval_set, weights):
            self.output_dim, self.updated_weights = 1, weights

        def prepare_target(self, y):
            return y

        def compute_loss(self, y_pred, y_true):
            return self.loss_fn(y_pred, y_true)

        def stack_batches(self, list_y_true, list_y_score):
            return np.vstack(list_y_true), np.exp(np.vstack(list_y_score))

        def predict_func(self, outputs):
            return np.exp(outputs)

    counts, model = 1 + 4 * (X[:, :1] > 0.0).astype("f"), Counts(verbose=0)
    model.fit(X, counts, [(X, counts)], **FIT | {"max_epochs": 25, "patience": 25})
    assert np.abs(model.predict(X) - counts).mean() == pytest.approx(model.best_cost, rel=1e-3)
    assert model.best_cost < 1.2  # a constant has 2


def test_an_own_loss_for_several_tasks_gets_a_list(library):
    class FirstOnly(library.multitask.TabNetMultiTaskClassifier):
        def compute_loss(self, y_pred, y_true):
            self.shapes = [each.shape for each in y_pred]
            return self.loss_fn(y_pred[0], y_true[:, 0].long())

    (model := FirstOnly(verbose=0)).fit(X, np.c_[Y == "yes", X[:, 2]].astype(int), **FIT)
    assert model.shapes == [(64, 2), (64, 4)]


@pytest.mark.parametrize(
    "name",
    [
        "tab_model.TabNetClassifier",
        "tab_model.TabNetRegressor",
        "pretraining.TabNetPretrainer",
        "multitask.TabNetMultiTaskClassifier",
    ],
)
def test_each_of_their_methods_is_here_or_refused(name):
    module, title = name.split(".")
    ours, theirs = (getattr(getattr(each, module), title) for each in (OURS, THEIRS))
    classes = [each for each in theirs.__mro__ if each.__module__.startswith("pytorch_tabnet")]
    methods = {key for each in classes for key, value in vars(each).items() if callable(value)}
    absent = [method for method in methods if not hasattr(ours, method)]
    assert "_train_epoch" in absent
    for method in absent:
        model = type("Own", (ours,), {method: lambda *_: None})()
        with pytest.raises(InputError, match=f"Own overrides {method}"):
            model.fit(*([X] if module == "pretraining" else [X, X[:, 2:3]]))


def test_their_early_stopping_can_watch_another_metric(library):
    class Planned(library.metrics.Metric):
        def __init__(self):
            self._name, self._maximize, self.values = "planned", False, iter([5, 3, 2.9, 4, 1, 0])

        def __call__(self, y_true, y_score):
            return next(self.values)

    stopper = library.callbacks.EarlyStopping("val_0_planned", False, tol=0.5, patience=2)
    model = library.tab_model.TabNetClassifier(verbose=0)
    model.fit(
        X, Y, [(X, Y)], eval_metric=[Planned, "logloss"], callbacks=[stopper],
        **FIT | {"max_epochs": 6, "patience": 0},
    )  # fmt: skip
    assert (model.best_epoch, model.best_cost, stopper.stopped_epoch) == (1, 3, 3)
    measure = library.metrics.MetricContainer(["logloss"], prefix="my_")
    found = measure(model.prepare_target(Y), model.predict_proba(X))
    assert found == {"my_logloss": pytest.approx(model.history["val_0_logloss"][1], rel=1e-4)}


def test_masks_of_the_network_reduce_to_the_explanation(library):
    pretrainer = library.pretraining.TabNetPretrainer(**CATEGORY, verbose=0)
    pretrainer.fit(X, **FIT)
    model = library.tab_model.TabNetClassifier(**CATEGORY, verbose=0)
    model.fit(X, Y, **FIT)
    model.load_weights_from_unsupervised(pretrainer)
    by_feature = model.network.forward_masks(torch.tensor(X))[0].detach().numpy()
    assert by_feature.shape == (256, 6)
    assert_allclose(by_feature @ model.reducing_matrix, pretrainer.explain(X)[0], atol=1e-3)


@pytest.mark.parametrize("output_dim", [3, [2, 3]])
def test_the_network_with_their_weights_has_their_outputs_and_gradients(output_dim):
    found = []
    for library in (THEIRS, OURS):
        groups = library.utils.create_group_matrix([[3, 2]], 4)
        network = library.tab_network.TabNet(
            4, output_dim, **CATEGORY, group_attention_matrix=groups
        )
        if library is THEIRS:
            tensors = network.state_dict().items()
            weights = {k.removeprefix("tabnet."): v.float().numpy().copy() for k, v in tensors}
        else:
            load_arrays(network, _files.translate(weights, network))
        x = torch.tensor(X, requires_grad=True)
        outputs, m_loss = network(x)
        outputs = torch.hstack(outputs) if isinstance(output_dim, list) else outputs
        (outputs.square().mean() + m_loss).backward()
        explained, masks = network.eval().forward_masks(x)
        found.append([outputs, m_loss, x.grad[:, [0, 1, 3]], explained, masks[2]])
    for theirs, ours in zip(*found, strict=True):
        scale = theirs.abs().max().item()
        assert torch.quantile((ours - theirs).abs(), 0.98) < 2e-3 * scale


def test_the_other_modules_have_their_shapes(library):
    modules, x, groups = library.tab_network, torch.tensor(X), torch.eye(4)
    steps, m_loss = modules.TabNetEncoder(4, 2, n_d=5)(x)
    assert ([each.shape for each in steps], m_loss.shape) == ([(256, 5)] * 3, ())
    assert modules.TabNetNoEmbeddings(4, 2)(x)[0].shape == (256, 2)
    pretraining = modules.TabNetPretraining(4, 0.25, **CATEGORY, group_attention_matrix=groups)
    rebuilt, embedded, hidden = pretraining(x)
    assert rebuilt.shape == embedded.shape == (256, pretraining.post_embed_dim)
    assert hidden.mean().item() == pytest.approx(0.25, abs=0.08)
    embedder = modules.EmbeddingGenerator(4, [4], [2], [3], groups)
    assert_array_equal(embedder(x).detach()[:, [0, 1, 5]], X[:, [0, 1, 3]])
    assert_allclose(embedder.embedding_group_matrix[2], [0, 0, 1 / 3, 1 / 3, 1 / 3, 0])


def _loaded(loaders):
    return [len(loaders[0]), *next(iter(loaders[1][0]))]


LOGITS, CODES = torch.tensor(X), X[:, 2].astype(int)
CALLS = {
    "group matrix": lambda m: [m.utils.create_group_matrix([[4, 1], [0, 5, 2]], 7)],
    "explain matrix": lambda m: [m.utils.create_explain_matrix(4, [2, 3], [0, 2], 7).toarray()],
    "embeddings": lambda m: m.utils.check_embedding_parameters([5, 6], [3, 1], 2)[::2],
    "sampler": lambda m: [(w := m.utils.create_sampler(1, CODES)[1].weights) / w.sum()],
    "loaders": lambda m: _loaded(
        m.utils.create_dataloaders(
            X, CODES, [(sparse.csr_matrix(X), CODES)], 0, 100, 0, True, False
        )
    ),
    "unlabelled loaders": lambda m: [
        len(batch)
        for batch in m.pretraining_utils.create_dataloaders(X, [X], 0, 100, 0, False, False)[0]
    ],
    "json": lambda m: json.loads(json.dumps([np.int64(2), CODES], cls=m.utils.ComplexEncoder)),
    "sparsemax": lambda m: [
        m.sparsemax.Sparsemax()(LOGITS.clone()),
        m.sparsemax.sparsemax(LOGITS.clone(), 0),
    ],
    "entmax": lambda m: [m.sparsemax.Entmax15()(LOGITS), m.sparsemax.entmoid15(LOGITS)],
    "classes": lambda m: m.multiclass_utils.infer_output_dim(CODES),
    "tasks": lambda m: m.multiclass_utils.infer_multitask_output(np.c_[CODES, CODES % 2])[1],
    "reconstruction": lambda m: [m.metrics.UnsupervisedMetric()(-LOGITS, LOGITS, LOGITS > 0)],
}


@pytest.mark.parametrize("call", CALLS)
def test_helpers_give_what_theirs_do(call):
    for ours, theirs in zip(CALLS[call](OURS), CALLS[call](THEIRS), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)
