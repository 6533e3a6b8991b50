# A small image for `tabagent serve` and `tabagent proxy`. It cannot train. docs/serving.md shows how to run it.
FROM python:3.11-slim

COPY serve-requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --requirement /tmp/serve-requirements.txt
RUN --mount=target=/source pip install --no-cache-dir --no-deps /source

# The proxy keeps its conversations in the cache folder, so they outlast a container that has it as a volume.
RUN useradd --uid 1000 --create-home tabagent && install --directory --owner tabagent /cache
USER tabagent
ENV TABAGENT_CACHE=/cache
VOLUME /cache

EXPOSE 8000
ENTRYPOINT ["tabagent"]
CMD ["serve", "/head", "--host", "0.0.0.0"]
