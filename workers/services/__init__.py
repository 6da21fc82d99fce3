"""The service layer: everything that the API, the web pages and the CLI call. No module imports torch eagerly."""
