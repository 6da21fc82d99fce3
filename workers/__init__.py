"""Job kinds, the task queue, the services and the store."""
