"""Log a compact model to MLflow, and load it again both ways."""

import mlflow
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import tabgrove.mlflow
from tabgrove import AutoClassifier

X, X_new, y, y_new = train_test_split(*load_wine(return_X_y=True, as_frame=True), random_state=0)
model = AutoClassifier(members=["linear", "node"], compact=True, nested=False, random_state=0)
model.fit(X, y)

mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run():
    logged = tabgrove.mlflow.log_model(model, name="wine")

served = mlflow.pyfunc.load_model(logged.model_uri)  # as `mlflow models serve` does
score = (served.predict(X_new) == y_new).mean()
print(score, tabgrove.mlflow.load_model(logged.model_uri).explain(X_new[:1]).top(3))
