"""The Python interface. It calls the workflow's functions on arrays instead of files."""
