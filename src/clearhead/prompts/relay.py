"""What a model reads in the rounds that only call our own tools."""

UNAVAILABLE = "[This tool failed. Go on without it.]"
LAST_ROUND = "\n[No more context_ calls for now: reply, or call another tool.]"
