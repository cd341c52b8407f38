"""Order the results of each query by relevance."""

import numpy as np

from tabgrove import NODERanker

rng = np.random.default_rng(0)
X, query = rng.normal(size=(2000, 6)), np.arange(2000) // 20
relevance = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, 2000), [0, 1, 2])
old, new = query < 80, query >= 80

model = NODERanker(loss="listwise", n_bags=2, random_state=0)
model.fit(X[old], relevance[old], qid=query[old])
score = model.score(X[new], relevance[new], query[new])
print(f"NDCG@10 on new queries: {score:.3f}")
