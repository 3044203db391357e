# This image has never been built. See docs/guides/deploy.md.
FROM python:3.11 AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim
# For a GPU, build with --build-arg TORCH_INDEX=https://pypi.org/simple, and add gcc, which Triton needs.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[ray]"
RUN useradd --create-home antiphon
USER antiphon
# Models, cached weights and saved voices.
VOLUME /home/antiphon
EXPOSE 8000
CMD ["antiphon", "serve", "--host", "0.0.0.0"]
