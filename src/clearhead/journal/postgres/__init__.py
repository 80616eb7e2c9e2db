"""A store in PostgreSQL, which replicas on many machines may share. It needs the extra `postgres`."""
