"""A plain install. `make plain` runs these, and other tests, where torch is not installed."""

import importlib
import importlib.util

import pytest
from helpers import QUICK, TABPET, labels_of, mixed_table

from tabgrove import NODERegressor, TabNetPretrainer, TabNetRegressor, TabPETRegressor

X, SIGNAL = mixed_table()
THE_EXTRA = r"\[torch\]"


def test_torch_is_not_installed():
    assert importlib.util.find_spec("torch") is None


def test_every_family_explains(classifier):
    model = classifier().fit(X, labels_of(SIGNAL))
    sizes = abs(model.explain(X[:40]).values).mean(axis=0).reshape(len(X.columns), -1).sum(axis=1)
    assert set(X.columns[sizes.argsort()[-2:]]) == {"size", "colour"}


@pytest.mark.parametrize(
    "settings",
    [
        {"init": "random", "n_layers": 2, "input_dropout": 0.1, "max_epochs": 40},
        {"n_layers": 2, "extra_outputs": 1, "optimizer": "qhadam"},
        {"choice": "sparsemax"},
        {"entmax_alpha": 1.2},
    ],
)
def test_node_trains_in_every_design(settings):
    assert NODERegressor(**QUICK | settings).fit(X, SIGNAL).score(X, SIGNAL) > 0.8


@pytest.mark.parametrize("backbone", ["saint", "tabtransformer"])
def test_tab_pet_trains_with_every_backbone_and_shows_its_attention(backbone):
    model = TabPETRegressor(**TABPET, backbone=backbone).fit(X, SIGNAL)
    assert model.score(X, SIGNAL) > 0.8
    assert model.attention_maps(X[:3]).weights.sum(axis=3) == pytest.approx(1, abs=1e-5)


def test_a_model_from_a_gpu_predicts_on_the_cpu():
    model, many = TabPETRegressor(**TABPET).fit(X, SIGNAL), mixed_table(600)[0]
    expected = model.predict(many)
    assert (model.set_params(device="cuda", fused_gpu=True).predict(many) == expected).all()


def test_pretraining_fills_gaps_and_starts_a_fit():
    pretrainer = TabNetPretrainer(max_epochs=2, random_state=0, verbose=0).fit(X)
    assert pretrainer.fill_missing(X)["noise"].notna().all()
    assert (
        TabNetRegressor(pretrained=pretrainer, n_bags=1, max_epochs=1).fit(X, SIGNAL).n_bags_ == 1
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"device": "cuda"},
        {"fused": False},
        {"mixed_precision": True},
        {"data_parallel": True},
        {"loss_fn": abs},
        {"optimizer": dict},
    ],
)
def test_a_setting_that_needs_torch_names_itself_and_the_extra(settings):
    with pytest.raises(ImportError, match=THE_EXTRA) as caught:
        NODERegressor(**QUICK | settings).fit(X, SIGNAL)
    assert next(iter(settings)) in str(caught.value)


def test_what_hands_out_torchs_objects_names_the_extra():
    model = NODERegressor(**QUICK).fit(X, SIGNAL)
    for ask in (model.torch_module, lambda: model.torch_inputs(X)):
        with pytest.raises(ImportError, match=THE_EXTRA):
            ask()
    for module in ("layers", "compat.pytorch_tabnet.tab_model"):
        with pytest.raises(ImportError, match=THE_EXTRA):
            importlib.import_module(f"tabgrove.{module}")
