"""The HTTP service and the proxy. They share how they listen, how they are monitored, and how they follow a head."""

from importlib.util import find_spec

from tabagent_cli.base.errors import NotAvailable

if not all(map(find_spec, ("aiohttp", "fastapi", "httptools", "prometheus_client", "uvicorn"))):
    raise NotAvailable("serving needs the serve extra: in the checkout, run pip install '.[serve]'")
