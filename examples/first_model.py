"""Fit a blend, look at its reasons, save it and load it again."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from tabgrove import AutoRegressor, load

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

model = AutoRegressor(random_state=0).fit(X_train, y_train)
print(model.leaderboard_)
print(model.predict_interval(X_test[:3], coverage=0.9))
print(model.explain(X_test[:1]).top(3)["reason"])

model.save("diabetes.tabgrove")
score = load("diabetes.tabgrove").score(X_test, y_test)
print(f"R² on new rows: {score:.2f}")
