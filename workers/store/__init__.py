"""The database and its file storage."""
