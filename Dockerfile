# The demo agent of docker-compose.yml.
FROM python:3.11.13-slim-bookworm

COPY . /src
RUN pip install --no-cache-dir "/src[redis]"

USER nobody
ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["otelmw"]
CMD ["demo"]
