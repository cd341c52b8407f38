"""Monotone, additive and Tweedie models, beside peers with the same constraints or loss."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from harness import Options, Row, seconds
from peers import catboost_frame, default_catboost
from protocol import Problem, loss_of
from sklearn.compose import make_column_transformer
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

TIME_LIMIT, POWER, N_INTERACTIONS = 60, 1.5, 10
PROBED_ROWS, PROBED_VALUES = 200, 50
ADDITIVE_TABLES = [
    "qsar-biodeg", "airfoil", "fiat-500", "bank-churn", "heloc", "miami-housing",
]  # fmt: skip
# The directions that an analyst would expect, for the second class in the alphabet.
CONSTRAINTS = {
    "heloc": dict.fromkeys([
        "ExternalRiskEstimate", "MSinceOldestTradeOpen", "MSinceMostRecentTradeOpen",
        "AverageMInFile", "NumSatisfactoryTrades", "PercentTradesNeverDelq",
    ], 1) | dict.fromkeys([
        "NumTrades60Ever2DerogPubRec", "NumTrades90Ever2DerogPubRec", "NumTradesOpeninLast12M",
        "NumInqLast6M", "NumInqLast6Mexcl7days", "NetFractionRevolvingBurden",
        "NetFractionInstallBurden", "NumBank2NatlTradesWHighUtilization",
    ], -1),
    "give-me-some-credit": dict.fromkeys([
        "RevolvingUtilizationOfUnsecuredLines", "NumberOfTime30-59DaysPastDueNotWorse",
        "NumberOfTime60-89DaysPastDueNotWorse", "NumberOfTimes90DaysLate", "DebtRatio",
    ], 1) | {"age": -1, "MonthlyIncome": -1},
    "king-county": dict.fromkeys([
        "sqft_living", "sqft_above", "sqft_lot", "bathrooms", "waterfront", "view", "condition",
        "grade",
    ], 1),
}  # fmt: skip
EXPOSURES = {"belgian-motor-claims": "expo", "medical-expenditure": None}


def monotone(options: Options) -> Iterator[Row]:
    """The monotone blend beside monotone LightGBM and CatBoost."""
    for problem in _problems(options, CONSTRAINTS):
        rules, X, y = CONSTRAINTS[problem.name], problem.X_train, problem.y_train
        plain, plain_test = (catboost_frame(each, problem) for each in (X, problem.X_test))
        directions = [rules.get(name, 0) for name in X]
        blend = options.of("auto").estimator(
            problem.task, time_limit=TIME_LIMIT, monotonic_cst=rules
        )
        row: Row = {"table": problem.name, "fit s": seconds(blend.fit, X, y)}
        row["loss"] = loss_of(blend, problem.X_test, problem)
        row["violations"] = _count_violations(blend, problem, rules)
        cat = default_catboost(problem, options.threads, options.seed)
        row["CatBoost s"] = seconds(cat.set_params(monotone_constraints=directions).fit, plain, y)
        settings = {"monotone_constraints": directions, "monotone_constraints_method": "advanced"}
        peers = {"CatBoost": cat, **_lightgbms(options, problem, plain, y, None, settings)}
        yield row | {
            f"over {name}": row["loss"] / loss_of(peer, plain_test, problem)
            for name, peer in peers.items()
        }


def _count_violations(model: Any, problem: Problem, rules: dict[str, int]) -> int:
    """Take test rows through each constrained column's range, and count the wrong steps."""
    rows, count = problem.X_test[:PROBED_ROWS].reset_index(drop=True), 0
    for name, direction in rules.items():
        values = problem.X_train[name].quantile(np.linspace(0, 1, PROBED_VALUES)).to_numpy()
        grid = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
        found = model.predict_proba(grid)[:, 1] if problem.has_classes else model.predict(grid)
        count += np.count_nonzero(direction * np.diff(found.reshape(len(rows), -1)) < 0)
    return int(count)


def additive(options: Options) -> Iterator[Row]:
    """NODE with ten pairs beside interpret's EBM with as many, both otherwise at their defaults."""
    from interpret import glassbox

    options = options.of("node")
    options.warm_up()
    for problem in _problems(options, ADDITIVE_TABLES):
        node = options.estimator(problem.task, max_interaction=2, n_interactions=N_INTERACTIONS)
        kind = "Classifier" if problem.has_classes else "Regressor"
        ebm = getattr(glassbox, f"ExplainableBoosting{kind}")(
            interactions=N_INTERACTIONS, n_jobs=options.threads, random_state=options.seed
        )
        took = [seconds(each.fit, problem.X_train, problem.y_train) for each in (node, ebm)]
        ours, theirs = (loss_of(each, problem.X_test, problem) for each in (node, ebm))
        row: Row = {"table": problem.name, "loss": ours, "over EBM": ours / theirs}
        yield row | {"fit s": took[0], "EBM s": took[1], "times faster": took[1] / took[0]}


def tweedie(options: Options) -> Iterator[Row]:
    """The blend's Tweedie deviance beside LightGBM's and a GLM's, of rates by their exposure."""
    for problem in _problems(options, EXPOSURES):
        name, X, y, X_test = (
            EXPOSURES[problem.name],
            problem.X_train,
            problem.y_train,
            problem.X_test,
        )
        exposure, new_exposure = (
            each[name] if name else np.ones(len(each)) for each in (X, X_test)
        )
        blend = options.of("auto").estimator(
            problem.task, time_limit=TIME_LIMIT, loss="tweedie", exposure_column=name
        )
        row: Row = {"table": problem.name, "fit s": seconds(blend.fit, X, y)}
        row["training total %"] = 100 * blend.predict(X).sum() / y.sum()
        row["test total %"] = 100 * blend.predict(X_test).sum() / problem.y_test.sum()
        plain, plain_test = (
            catboost_frame(each, problem).drop(columns=name or []) for each in (X, X_test)
        )
        settings = {"objective": "tweedie", "tweedie_variance_power": POWER}
        peers = _lightgbms(options, problem, plain, y / exposure, exposure, settings)
        peers["GLM"] = _glm(options, problem, plain, y / exposure, exposure)
        deviance = partial(
            mean_tweedie_deviance,
            problem.y_test / new_exposure,
            sample_weight=new_exposure,
            power=POWER,
        )
        row["deviance"] = deviance(blend.predict(X_test) / new_exposure)
        yield row | {
            f"over {label}": row["deviance"] / deviance(peer.predict(plain_test))
            for label, peer in peers.items()
        }


def _lightgbms(
    options: Options, problem: Problem, X: pd.DataFrame, y: pd.Series, weight: Any, settings: Row
) -> dict[str, Any]:
    """Fit LightGBM at its defaults, and with a low rate for as many trees as five folds choose."""
    kind = lightgbm.LGBMClassifier if problem.has_classes else lightgbm.LGBMRegressor
    settings = settings | {"n_jobs": options.threads, "random_state": options.seed, "verbose": -1}
    slow = settings | {"learning_rate": 0.03, "num_leaves": 15}
    labels = y.astype("category").cat.codes if problem.has_classes else y
    curves = lightgbm.cv(
        {"objective": "binary" if problem.has_classes else "regression"} | slow,
        lightgbm.Dataset(X, labels, weight=weight),
        num_boost_round=3000,
        stratified=problem.has_classes,
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    tuned = kind(**slow, n_estimators=len(next(iter(curves.values()))))
    models = {"LightGBM": kind(**settings), "tuned LightGBM": tuned}
    return {name: each.fit(X, y, sample_weight=weight) for name, each in models.items()}


def _glm(options: Options, problem: Problem, X: pd.DataFrame, y: pd.Series, weight: Any) -> Any:
    """Fit splines of the numbers and indicators of the levels, with a cross-validated penalty."""
    terms = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", min_frequency=100), problem.categorical),
        remainder=SplineTransformer(n_knots=4, degree=2),
    )
    glm = TweedieRegressor(power=POWER, solver="newton-cholesky")
    search = GridSearchCV(glm, {"alpha": np.logspace(-3, 1, 5)}, cv=3, n_jobs=options.threads)
    return make_pipeline(terms, search).fit(X, y, gridsearchcv__sample_weight=np.asarray(weight))


def _problems(options: Options, names: Iterable[str]) -> Iterator[Problem]:
    wanted = [f"wide/{name}" for name in options.tables or names]
    return replace(options, tables=None).problems(wanted)
