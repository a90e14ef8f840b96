FROM python:3.11-slim

# cpu, or a CUDA build of torch such as cu130. An empty TORCH_INDEX takes pip's own.
ARG TORCH=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH}

# On CUDA, Triton compiles C for some of torch's own operations.
# hadolint ignore=DL3008
RUN if [ "$TORCH" != cpu ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; \
    fi

WORKDIR /opt/cutaway
COPY constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY pyproject.toml README.md LICENSE ./
COPY engine engine
COPY app app
COPY pages pages
COPY assets assets
RUN pip install --no-cache-dir --constraint constraints.txt .

# Hugging Face Spaces runs every image as user 1000.
RUN useradd --create-home --uid 1000 cutaway && install --directory --owner 1000 /data
USER 1000
ENV CUTAWAY_HOME=/data/cutaway HF_HOME=/data/models NUMBA_CACHE_DIR=/data/numba
WORKDIR /data
VOLUME /data

EXPOSE 8501
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8501/_stcore/health', timeout=5)"]
ENTRYPOINT ["cutaway", "--host", "0.0.0.0", "--port", "8501", "--no-browser"]
CMD ["--demo"]
