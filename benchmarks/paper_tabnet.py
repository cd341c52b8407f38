"""The figures of Arik and Pfister's TabNet paper."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from harness import Options, Row, seconds
from protocol import Problem, loss_of
from seeds import over_seeds
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from tabgrove import TabNetPretrainer
from tabgrove.datasets import make_syn

PUBLISHED = {"papers/poker": 99.2, "adult": 85.7}
SYN_AUCS = {1: 0.682, 2: 0.892, 3: 0.897, 4: 0.776, 5: 0.789, 6: 0.878}
SYN_PRESETS = dict.fromkeys(SYN_AUCS, "paper-syn") | {
    1: "paper-syn1",
    2: "paper-syn2",
    3: "paper-syn2",
}
QUICK_POKER = {
    "column_kinds": dict.fromkeys(range(10), "category"), "category_width": 16,
    "lambda_sparse": 0.0, "n_bags": 1,
}  # fmt: skip
LABELS, PRETRAINING_RUNS = 1000, 10


def tables(options: Options) -> Iterator[Row]:
    """Poker hands and adult, each with its own preset."""
    options.of("tabnet").warm_up()
    for problem, name in zip(options.problems(PUBLISHED), options.tables or PUBLISHED, strict=True):
        run = partial(_fit_table, problem, f"paper-{problem.name}")
        found = over_seeds(run, options.of("tabnet"))
        yield {"table": problem.name, "published %": PUBLISHED[name]} | found


def poker(options: Options) -> Iterator[Row]:
    """Poker hands with our own recipe, which is quicker than the preset."""
    options = replace(options.of("tabnet"), settings=QUICK_POKER | options.settings)
    for problem in options.problems(["papers/poker"]):
        yield over_seeds(partial(_fit_table, problem, None), options)


def _fit_table(problem: Problem, preset: str | None, options: Options) -> Row:
    model = options.estimator(problem.task, preset)
    return {
        "fit s": seconds(model.fit, problem.X_train, problem.y_train),
        "accuracy %": 100 * model.score(problem.X_test, problem.y_test),
        "epochs": int(model.history_["step"].max()),
    }


def syn_by_presets(options: Options) -> Iterator[Row]:
    """Syn1 to Syn6 with the presets: AUC, and the mask's share on the columns that matter."""
    return _syn_tasks(options, SYN_PRESETS)


def syn_sharp(options: Options) -> Iterator[Row]:
    """The same with the preset "sharp-masks"."""
    return _syn_tasks(options, dict.fromkeys(SYN_AUCS, "sharp-masks"))


def syn(options: Options) -> Iterator[Row]:
    """The same at the defaults."""
    return _syn_tasks(options, {})


def _syn_tasks(options: Options, presets: dict[int, str]) -> Iterator[Row]:
    options.of("tabnet").warm_up()
    for number in map(int, options.tables or SYN_AUCS):
        found = over_seeds(partial(_fit_syn, number, presets.get(number)), options.of("tabnet"))
        yield {"task": f"Syn{number}", "published": SYN_AUCS[number]} | found


def _fit_syn(number: int, preset: str | None, options: Options) -> Row:
    first = 2 * options.seed + 1000 * options.dev  # tuning draws rows of its own
    train, test = (make_syn(number, random_state=first + i) for i in range(2))
    model = options.estimator("binary", preset)
    return {
        "fit s": seconds(model.fit, train.X, train.y),
        "AUC": roc_auc_score(test.y, model.predict_proba(test.X)[:, 1]),
        "best possible": roc_auc_score(test.y, test.probability),
        "mask %": 100 * float((model.masks(test.X).aggregate * test.relevant).sum(axis=1).mean()),
    }


def pretraining(options: Options) -> Iterator[Row]:
    """Ten draws of 1,000 labels, without and with one pretraining on all the training rows."""
    options = options.of("tabnet")
    for problem in options.problems(["papers/higgs", "covertype"]):
        pretrainer = TabNetPretrainer(n_jobs=options.threads, random_state=options.seed, verbose=0)
        took = seconds(pretrainer.set_params(**options.settings).fit, problem.X_train)
        runs = np.array([
            [_with_few_labels(problem, start, options, i) for start in (None, pretrainer)]
            for i in range(PRETRAINING_RUNS)
        ])  # fmt: skip
        for number, name in enumerate(("accuracy %", "log loss")):
            row: Row = {"table": problem.name, "pretraining s": took, "figure": name}
            without, with_it = runs[:, :, number].T
            for side, values in ("without", without), ("with", with_it), ("gap", with_it - without):
                row |= {side: float(values.mean()), f"{side} sd": float(values.std(ddof=1))}
            yield row


def _with_few_labels(
    problem: Problem, start: TabNetPretrainer | None, options: Options, draw: int
) -> tuple[float, float]:
    options = replace(options, seed=options.seed + draw, settings={})
    X, _, y, _ = train_test_split(
        problem.X_train, problem.y_train, train_size=LABELS, random_state=options.seed,
        stratify=problem.y_train,
    )  # fmt: skip
    model = options.estimator(problem.task, pretrained=start).fit(X, y)
    accuracy = 100 * model.score(problem.X_test, problem.y_test)
    return accuracy, loss_of(model, problem.X_test, problem)
