"""`clearhead serve`: the relay behind an HTTP server."""
