"""Let Deep Forest slide windows over small images of digits."""

from sklearn.datasets import load_digits

from tabgrove import DeepForestClassifier

digits = load_digits()
images, labels = digits.images, digits.target  # [rows, 8, 8]

model = DeepForestClassifier(
    input_shape=(8, 8), windows=[6], scan_trees=20, n_trees=10, random_state=0
)
score = model.fit(images[:800], labels[:800]).score(images[800:], labels[800:])
print(f"Accuracy on new images: {score:.1%}")
