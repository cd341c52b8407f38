"""Learn TabNet's encoder from all rows, and its classes from the few that have a label."""

from sklearn.datasets import load_breast_cancer

from tabgrove import TabNetClassifier, TabNetPretrainer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
labelled = X.index % 8 == 0

encoder = TabNetPretrainer(max_epochs=30, random_state=0).fit(X)
model = TabNetClassifier(pretrained=encoder, n_bags=2, random_state=0)
score = model.fit(X[labelled], y[labelled]).score(X[~labelled], y[~labelled])
print(f"Accuracy from {labelled.sum()} labels: {score:.1%}")
