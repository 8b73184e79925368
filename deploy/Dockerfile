# From the repository's root: docker build -f deploy/Dockerfile --target watcher|litellm|vllm .
ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0

FROM python:3.14-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source && cp /source/constraints.txt /wheel

FROM python:3.14-slim AS base
RUN useradd --uid 10001 --create-home dyemark && install -d -o dyemark /data /cache
ENV DYEMARK_HOME=/data HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba
WORKDIR /data

FROM base AS watcher
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /wheel/constraints.txt --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --no-cache-dir --constraint /wheel/constraints.txt "$(echo /wheel/*.whl)[watch,works,postgres]"
USER 10001
EXPOSE 8400
ENTRYPOINT ["dyemark"]
CMD ["watch", "--host", "0.0.0.0", "--port", "8400"]

FROM base AS litellm
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /wheel/constraints.txt "litellm[proxy]" "$(echo /wheel/*.whl)[postgres]"
ENV LITELLM_MODE=PRODUCTION LITELLM_LOCAL_MODEL_COST_MAP=True
USER 10001
EXPOSE 4000 9464
ENTRYPOINT ["litellm"]

FROM ${VLLM_IMAGE} AS vllm
USER root
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    python3 -m pip install --no-cache-dir /wheel/*.whl \
    && useradd --uid 10001 --create-home dyemark && install -d -o dyemark /cache
ENV HOME=/home/dyemark HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba
ENV VLLM_HTTP_TIMEOUT_KEEP_ALIVE=75
USER 10001
