"""Tune a model with Optuna as the last step of a scikit-learn pipeline."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tabgrove import DeepForestClassifier, OptunaSearch

X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

add_ratio = FunctionTransformer(lambda rows: rows.eval("share = flavanoids / total_phenols"))
search = OptunaSearch(DeepForestClassifier(n_trees=10, random_state=0), n_trials=6, random_state=0)
score = make_pipeline(add_ratio, search).fit(X_train, y_train).score(X_test, y_test)
print(search.best_params_)
print(f"Accuracy on new rows: {score:.1%}")
