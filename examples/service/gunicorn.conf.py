from otelmw.gunicorn import child_exit, on_starting, worker_exit  # noqa: F401

wsgi_app = "app:app"
bind = "127.0.0.1:8000"
workers = 4
worker_class = "uvicorn_worker.UvicornWorker"
graceful_timeout = 60  # longer than a run and the last flush
