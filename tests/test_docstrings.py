"""Every public class and function has an example in its docstring, and the example is right."""

import doctest
from importlib import import_module

import matplotlib.pyplot as plt
import mlflow
import pytest

MODULES = ["", ".plot", ".layers", ".datasets", ".tabpet", ".mlflow", ".compat.deepforest"]
# Its other names are pytorch-tabnet's, whose own manual describes them.
MODULES += [f".compat.pytorch_tabnet.{name}" for name in ("tab_model", "multitask", "pretraining")]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (import_module(f"tabgrove{each}") for each in MODULES)
    for name in module.__all__
    if callable(getattr(module, name))
}


@pytest.fixture
def tidy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")
    mlflow.set_tracking_uri(None)


@pytest.mark.usefixtures("tidy")
@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_prints_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    assert any(step.want for step in example.examples)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0
