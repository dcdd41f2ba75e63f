"""A results directory: the cache of every job's outputs, and the published copies."""
