"""The steps of a study, in memory. The workflow and the Python interface both call them."""
