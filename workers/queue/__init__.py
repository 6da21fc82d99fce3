"""Queued jobs. The database records each task and its worker; the broker only notifies workers."""
