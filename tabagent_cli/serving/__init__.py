"""The HTTP service and the proxy."""
