"""What `wrap`, the proxy and the agent share: all that happens between a client's request and its reply."""
