"""The HTTP server that the API and the monitoring site share: uvicorn, with bounds on slow clients."""
