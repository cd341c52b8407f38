# From the root of a clone that holds model.tabgrove:
#   docker build --file examples/serving/Dockerfile .
FROM python:3.12-slim
WORKDIR /app
COPY pyproject.toml README.md LICENSE source/
COPY src source/src
RUN pip install --no-cache-dir ./source fastapi uvicorn && useradd --create-home app

# The user who serves must be able to write to the cache, or Numba will not read it.
USER app
ENV MODEL=/app/model.tabgrove NUMBA_CACHE_DIR=/home/app/kernels
COPY model.tabgrove examples/serving/service.py ./
RUN tabgrove warm-up "$MODEL"
CMD ["uvicorn", "service:app", "--host", "0.0.0.0"]
