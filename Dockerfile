FROM python:3.13.7-slim-bookworm

COPY pyproject.toml README.md /src/
COPY lua /src/lua
COPY rtq /src/rtq
RUN pip install --no-cache-dir '/src[web,http,blobs,encryption]' && useradd --uid 10001 --create-home rtq

COPY examples /app/examples
WORKDIR /app
USER 10001
CMD ["rtq", "--help"]
