"""Run a recorded conversation through Clearhead, and compare it with sending everything."""
