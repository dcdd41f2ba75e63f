"""Snakemake's command line, as a script for a fork server that has imported it already."""

import atexit
import json
import logging
import os
import sys

import snakemake.cli

from boldlens.workflow import fork_server, messages, provenance  # noqa: F401 (for the Snakefile)

request = json.loads(os.environ.pop("SNAKEMAKE_REQUEST"))
fork_server.start_server = lambda _: request["server"]  # the jobs share this server's imports
with open(request["output"], "w") as output:  # noqa: PTH123
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
sys.argv = ["snakemake", *request["arguments"]]
try:
    snakemake.cli.main()
finally:
    logging.shutdown()
    atexit._run_exitfuncs()
