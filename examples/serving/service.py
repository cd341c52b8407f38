"""A web service for a saved classifier: MODEL=churn.tabgrove uvicorn service:app"""

import os
from typing import Any

from fastapi import FastAPI, HTTPException

import tabgrove

# Requests run side by side in threads, so each one keeps to a single core.
model = tabgrove.load(os.environ["MODEL"]).set_params(n_jobs=1)
app = FastAPI()


@app.post("/predict")
def predict(row: dict[str, Any], reasons: int = 0) -> dict[str, Any]:
    """Take one row as a JSON object. Return its probabilities, and as many reasons as asked for."""
    try:
        chances = model.predict_proba([row])[0].tolist()
        answer: dict[str, Any] = {
            "probabilities": dict(zip(map(str, model.classes_), chances, strict=True))
        }
        if reasons:
            top = model.explain([row]).top(reasons)
            answer |= {"about": str(top["output"][0]), "reasons": top["reason"].tolist()}
    except tabgrove.InputError as error:
        raise HTTPException(422, str(error)) from error
    return answer
